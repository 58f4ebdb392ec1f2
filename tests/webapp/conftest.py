import json

import pytest
from django.test import Client

from webapp.onboarding import start_project
from webapp.projects.models import User


class Api:
    def __init__(self, key):
        self.key = key
        self._client = Client(headers={"Authorization": f"Bearer {key}"})

    def get(self, route, **query):
        return self._client.get(f"/api/v1{route}", query)

    def post(self, route, body=None, method="POST"):
        data = body if isinstance(body, bytes) else json.dumps(body)
        return self._client.generic(method, f"/api/v1{route}", data, "application/json")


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
def signed_in(project):
    def sign_in(role):
        user = User.objects.create_user(role or "outsider")
        if role:
            project.memberships.create(user=user, role=role)
        client = Client()
        client.force_login(user)
        return client

    return sign_in
