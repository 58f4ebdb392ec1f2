import json
import shutil

import httpx
import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.test import Client
from starlette.applications import Starlette

from tests.stand_in import for_groups_too, stand_in
from tests.webapp.furnishing import furnish
from webapp.onboarding.actions import start_project, unused_name
from webapp.projects.models import User
from webapp.rubrics.judges import set_judge
from webapp.rubrics.models import JudgeSetting
from webapp.traces.intake import Intake


class Api:
    def __init__(self, key):
        self.key = key
        self._headers = {"Authorization": f"Bearer {key}"}
        self._client = Client(headers=self._headers)

    def get(self, route, **query):
        return self._client.get(f"/api/v1{route}", query or None)

    def post(self, route, body=None, method="POST"):
        data = body if isinstance(body, bytes) else json.dumps(body)
        if (method, route) == ("POST", "/traces"):
            return self.send("/api/v1/traces", data)
        return self._client.generic(method, f"/api/v1{route}", data, "application/json")

    def upload(self, route, **fields):
        return self._client.post(f"/api/v1{route}", fields)

    def send(self, path, body, **headers):
        """To a route ahead of Django. Its database calls come back to this thread."""

        async def send():
            transport = httpx.ASGITransport(Starlette(routes=Intake().routes))
            async with httpx.AsyncClient(
                transport=transport, base_url="http://127.0.0.1"
            ) as client:
                return await client.post(path, content=body, headers=self._headers | headers)

        return async_to_sync(send)()

    def traces(self, **query):
        return self.get("/traces", limit=1000, **query).json()["items"]

    def export(self, form="tracewheel", **query):
        return self.get("/export", format=form, **query).getvalue()


@pytest.fixture(scope="session")
def django_db_keepdb(django_db_modify_db_settings, request):
    """On SQLite, Django finds a test database that is migrated already."""
    if on_sqlite := connection.vendor == "sqlite":
        shutil.copy(request.getfixturevalue("migrated"), connection.settings_dict["TEST"]["NAME"])
    return on_sqlite


@pytest.fixture
def started(db, tiny_model, inference_url):
    return start_project(name="shop", actor="test", base_model=tiny_model, upstream=inference_url)


@pytest.fixture
def project(started):
    return started[0]


@pytest.fixture
def api(started):
    return Api(started[1])


@pytest.fixture
def api_with():
    return Api


@pytest.fixture
def new_api(db):
    """Makes a project that needs no model, and gives its client."""

    def make():
        project, key = start_project(name=unused_name("other"), actor="test")
        made = Api(key)
        made.project = project
        return made

    return make


@pytest.fixture
def signed_in(project):
    def sign_in(role):
        user = User.objects.create_user(role or "outsider")
        if role:
            project.memberships.create(user=user, role=role)
        client = Client()
        client.force_login(user)
        return client

    return sign_in


@pytest.fixture
def judge(project):
    """The project's judge is a stand-in, which fails any reply with "wrong" in it."""

    def answer(data):
        return {"choice": "bad" if "wrong" in data["reply"] else "good", "reason": "So I find."}

    with stand_in(for_groups_too(answer)) as server:
        setting = JudgeSetting(project=project, url=server.url, model="m")
        set_judge(setting=setting, key="sk-secret", actor="test")
        yield server


@pytest.fixture
def furnished(project, api, settings, tmp_path):
    settings.HOME = tmp_path
    furnish(project, api)
    return project
