"""Walks every route in the URL configuration, with the ids of a project's real rows."""

import re
from contextlib import contextmanager

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction
from django.test import Client
from django.urls import URLResolver, get_resolver
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.webapp.furnishing import PRIVATE
from tests.webapp.helpers import trace
from webapp.api import api as ninja
from webapp.asgi import create_app
from webapp.gateway.routes import Gateway
from webapp.mcp_server.route import McpEndpoint
from webapp.operations.monitoring import Monitor
from webapp.projects.actions import create_api_key, revoke_api_key
from webapp.projects.installation_keys import create_installation_key
from webapp.projects.models import InstallationKey, User
from webapp.projects.webhooks import signing_secret
from webapp.traces.intake import Intake

FOR_REVIEWERS = """problems-search problems-search-cancel problem-fix problem-term problem-rename
    problem-merge problem-split problem-dismiss problem-reopen
    rubric-save rubric-load rubric-add-term rubric-add-preset rubric-add-drafts
    rubric-add-ready
    rubric-remove-term rubric-add-examples rubric-remove-examples rubric-inspect inspection-cancel
    flag review bulk bulk-job bulk-cancel queues queue queue-next queue-close item item-page
    bulk-withdraw verdicts-reveal queue-reopen queue-latest item-unsettle
    item-settle agreement compare compare-gather alert-dismiss outdated hack-remove run-confirm
    run-restart release-blind pin synthetic-review flag-undo"""
FOR_ADMINS = """retrain run-cancel run-new run-forecast run-schedule run-resume release-open
    release-promote release-stop release-live release-override release-rollback unpin deployments
    base-models prompts-save candidate-edit candidate-remove
    champion-start promotion-resume provider-add fallback-set replica-set replica-remove prices-set
    imports import import-cancel judge rule-new rule-change settings key-add key-revoke member-add
    member-remove people invite invitation-withdraw audit privacy erase environment-save
    environment-tool environment-survey environment-play episode leaderboard-start prompts
    prompts-optimise prompts-selection study-cancel synthetic-write run-thumbs learning-curve-start
    learning-curve-cancel"""
FOR_OPERATORS = "operations job-retry lost-calls-dismiss installation-keys installation-key-revoke"
FOR_INSTALLATION_KEYS = ("/api/v1/projects", "/api/v1/failed-jobs")
PUBLIC = {"healthz", "setup", "invitation", "sign-in", "sign-out", "oidc", "oidc-callback"}
PUBLIC |= {"openapi-json", "openapi-view", "api-root"}


def routes(patterns=None, prefix="/"):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield pattern.name, prefix + str(pattern.pattern)


@pytest.fixture
def addresses(furnished):
    """By the route's name. A route with an id of a new kind fails here until it is listed."""
    project = furnished
    create_installation_key(name="test")
    rows = {
        "traces": project.traces.order_by("pk"),
        "bulk": project.bulk_jobs,
        "refused": project.refused,
        "imports": project.uploads,
        "review": project.queues,
        "queues": project.queues,
        "items": project.queues.get().items,
        "hacks": project.hacks,
        "probe": project.probes,
        "rules": project.rules,
        "alerts": project.rules.get().alerts,
        "forecasts": project.forecasts,
        "curves": project.learning_curves,
        "adapters": project.adapters,
        "pins": project.pins,
        "problems": project.problems,
        "deployments": project.endpoints,
        "replicas": project.endpoints.get().replicas,
        "keys": project.keys,
        "members": project.memberships,
        "invitations": project.invitations,
        "erasures": project.erasures,
        "surveys": project.fidelity_checks,
        "optimisations": project.optimisations,
        "writings": project.generationjobs,
        "synthetic": project.synthetic_tasks,
        "leaderboards": project.leaderboards,
        "board": project.leaderboards,
        "episodes": project.playground_episodes,
        "installation-keys": InstallationKey.objects,
        "adapter-imports": project.adapter_imports,
        "bulk-actions": project.bulk_jobs,
        "queue-items": project.queues.get().items,
        "disputes": project.queues.get().items,
        "learning-curves": project.learning_curves,
        "prompt-trials": project.prompttrials,
        "synthetic-tasks": project.synthetic_tasks,
        "rubric-trials": project.trials,
        "rubric-probes": project.probes,
        "hack-checks": project.suitechecks,
    }
    values = {name: found.first().pk for name, found in rows.items()}
    values |= dict.fromkeys(["rubric", "rubrics", "runs", "releases", "steps"], 1)
    values |= {"candidates": "run-1", "p": "shop", "projects": "shop"}
    fixed = {
        "<slug:kind>": "probe",
        "<str:kind>": "board",
        "<str:token>": "guess",
        "<path:trace_id>": "t0",
    }

    def filled(route):
        route = route.replace("candidates/<int:pk>", f"candidates/{project.candidates.first().pk}")
        for placeholder, value in fixed.items():
            route = route.replace(placeholder, value)
        return re.sub(r"([\w-]+)/<.*?>", lambda found: f"{found[1]}/{values[found[1]]}", route)

    return [(name, filled(route)) for name, route in routes()]


@contextmanager
def undone():
    """Gives the statements that would have changed something."""
    writes = []

    def note(execute, sql, *arguments):
        if re.match(r"\s*(INSERT|UPDATE|DELETE)", sql) and "django_session" not in sql:
            writes.append(sql)
        return execute(sql, *arguments)

    with transaction.atomic(), connection.execute_wrapper(note):
        yield writes
        transaction.set_rollback(True)


def walk(client, addresses, methods=("GET", "POST")):
    for name, url in addresses:
        for method in methods if name != "sign-out" else ():
            with undone() as writes:
                reply = client.generic(method, url, "{}", "application/json")
                body = reply.getvalue().decode(errors="replace")
            assert reply.status_code < 500, (method, url)
            yield name, url, reply, body, writes


def pages(addresses):
    return [(name, url) for name, url in addresses if not url.startswith("/api/")]


def test_strangers_see_and_change_nothing(addresses, new_api, signed_in):
    other = new_api()
    neighbour = signed_in(None)
    other.project.memberships.create(user=User.objects.get(username="outsider"), role="admin")
    every = ("GET", "POST", "PUT", "PATCH", "DELETE")

    for name, url, reply, body, writes in walk(Client(), addresses, every):
        assert (PRIVATE in body, writes) == (False, []), url
        if name not in PUBLIC:
            assert reply.status_code in (401, 405) or reply.url == f"/sign-in/?next={url}", url

    in_shop = [(name, url) for name, url in addresses if url.startswith("/p/")]
    assert {reply.status_code for _, _, reply, _, _ in walk(neighbour, in_shop)} == {404}

    by_id = {
        name
        for name, route in routes()
        if re.search(r"<int:(pk|pin|replica|deploy)|erasures/", route)
    }
    borrowed = [(name, url.replace("/shop/", f"/{other.project}/")) for name, url in addresses]
    key = Client(headers={"Authorization": f"Bearer {other.key}"})
    for client in (neighbour, key):
        for name, url, reply, body, writes in walk(client, borrowed, every):
            assert PRIVATE not in body, url
            if name in by_id:
                assert writes == [], url
                assert reply.status_code >= 400 or "sign-in" in reply.url, url


def test_each_role_is_refused_what_is_above_it(addresses, project, api, judge, signed_in):
    above = {"admin": FOR_OPERATORS, "reviewer": f"{FOR_OPERATORS} {FOR_ADMINS}"}
    above["viewer"] = f"{above['reviewer']} {FOR_REVIEWERS}"
    for role, refused in above.items():
        client = signed_in(role)
        read = list(walk(client, pages(addresses), ["GET"]))
        assert {name for name, _, response, _, _ in read if response.status_code == 403} == set(
            refused.split()
        )
        for name, url, reply, body, writes in read + list(walk(client, pages(addresses), ["POST"])):
            secrets = (api.key, "sk-secret", signing_secret(project))
            assert [secret for secret in secrets if secret in body] == [], url
            if name in refused.split():
                assert (reply.status_code, writes) == (403, []), url
            elif role == "viewer":
                # Downloads are logged.
                assert [write for write in writes if "auditentry" not in write] == [], url
        # A session is no key.
        assert client.get("/api/v1/traces").status_code == 401
        assert sum(PRIVATE in body for _, _, _, body, _ in read) >= 3
    missing = {name for name, _, reply, _, _ in read if reply.status_code == 404}
    assert missing <= {"trace-by-id", "oidc", "oidc-callback", "run-alarm"}


@pytest.mark.parametrize(
    ("scope", "allowed"),
    [
        ("ingest", {"/traces", "/feedback", "/outcomes"}),
        ("inference", {"/feedback", "/outcomes"}),
        ("read", set()),
    ],
)
def test_a_narrow_key_may_only_send(project, api_with, scope, allowed):
    sender = api_with(create_api_key(project=project, name="app", scopes=[scope], actor="test"))
    passed = set()
    for path, methods in ninja.get_openapi_schema()["paths"].items():
        route = re.sub("{.*?}", "1", path.removeprefix("/api/v1"))
        for method in methods:
            assert api_with("wrong").post(route, {}, method.upper()).status_code == 401
            if sender.post(route, {}, method.upper()).status_code != 403:
                passed.add((method, route))
    assert passed == {("post", route) for route in allowed}


def test_an_installation_key_opens_only_its_own_routes_and_no_other_key_does(api, api_with):
    installation = api_with(create_installation_key(name="test")[1])
    for path, methods in ninja.get_openapi_schema()["paths"].items():
        route = re.sub("{.*?}", "1", path.removeprefix("/api/v1"))
        refused = api if path.startswith(FOR_INSTALLATION_KEYS) else installation
        for method in methods:
            assert refused.post(route, {}, method.upper()).status_code in (401, 403), path


def test_a_key_is_stored_hashed_and_can_be_revoked(project, api):
    key = project.keys.get()
    assert api.key not in str(vars(key)) + str(list(project.audit_log.values()))
    revoke_api_key(key=key, actor="test")
    assert api.get("/traces").status_code == 401


def test_the_routes_ahead_of_django_take_only_their_own_projects_key(
    transactional_db, project, new_api, signed_in, settings, tmp_path
):
    settings.HOME = tmp_path
    other = new_api()
    session = {"Cookie": f"sessionid={signed_in('admin').cookies['sessionid'].value}"}
    gateway = Gateway()
    bare = [*gateway.routes, *Intake().routes, *Monitor().routes, *McpEndpoint().routes]
    assert {route.path for route in create_app().routes} == {route.path for route in bare} | {
        "/static",
        "",
    }
    with TestClient(Starlette(routes=bare, lifespan=gateway.lifespan)) as client:
        for route in (route for route in bare if route.path not in ("/livez", "/readyz")):
            method = min(route.methods)
            url = route.path.replace("{model}", "shop").replace("{rest:path}", "any")
            for headers in ({}, session, {"Authorization": "Bearer wrong"}):
                assert client.request(method, url, headers=headers).status_code == 401, url
            body = {"model": "shop", "messages": trace()["messages"]}
            key = {"Authorization": f"Bearer {other.key}"}
            reply = client.request(method, url, headers=key, json=body)
            assert reply.is_client_error or (reply.is_success and "shop" not in reply.text), url
        client.portal.call(sync_to_async(connections.close_all))
    assert (project.traces.count(), project.refused.count()) == (0, 0)
    assert other.project.traces.exists()
