import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from asgiref.sync import sync_to_async
from django.db import connections

from tests.support import serving
from webapp.api import api as ninja
from webapp.asgi import create_app
from webapp.projects.actions import create_api_key
from webapp.projects.installation_keys import create_installation_key

LONGER = os.environ.get("TEST_FUZZ_ROUNDS")
PHASES, EXAMPLES = ("coverage,fuzzing", LONGER) if LONGER else ("fuzzing", "20")
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
# A key that revoked itself would get only refusals from then on.
SPARE_KEY = """
[[operations]]
include-name = "DELETE /api/v1/keys/{{pk}}"
parameters = {{ "path.pk" = {key} }}
"""
KNOWN_ROW = """
[[operations]]
include-path-regex = "^/api/v1/{route}/"
parameters = {{ "path.pk" = {pk} }}
"""
CALLS_THE_JUDGE = "/judge/test$|/rubric-drafts$"
KNOWN = """
[parameters]
"path.number" = 1
"path.step" = 1
"path.name" = "run-1"
"path.deployment" = {deployment}
"""


def ids_by_route(project):
    """Return the settings that give these routes a row that exists."""
    rows = {
        "adapter-imports": project.adapter_imports,
        "alerts": project.rules.get().alerts,
        "bulk-actions": project.bulk_jobs,
        "hack-checks": project.suitechecks,
        "hacks": project.hacks,
        "imports": project.uploads,
        "invitations": project.invitations,
        "members": project.memberships,
        "queues": project.queues,
        "rubric-probes": project.probes,
        "rubric-trials": project.trials,
        "rules": project.rules,
    }
    return "".join(KNOWN_ROW.format(route=route, pk=row.first().pk) for route, row in rows.items())


def fuzz(key, folder, *options):
    """With no worker to act on them, the addresses that schemathesis makes up are only stored."""
    command = [Path(sys.executable).with_name("schemathesis"), "run", *options]
    command += ["--checks", ",".join(CHECKS), "--header", f"Authorization: Bearer {key}"]
    command += ["--phases", PHASES, "--max-examples", EXAMPLES, "--seed", "0"]
    command += ["--suppress-health-check", "all", "--generation-database", "none", "--no-shrink"]
    with serving(create_app()) as url:
        command.append(f"{url}/api/v1/openapi.json")
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    asyncio.run(sync_to_async(connections.close_all)())
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("known_ids", [False, True])
def test_schemathesis_finds_only_declared_responses(
    transactional_db, furnished, api, tmp_path, known_ids
):
    options = ["--exclude-tag", "installation"]
    create_api_key(project=furnished, name="spare", scopes=["ingest"], actor="test")
    config = SPARE_KEY.format(key=furnished.keys.get(name="spare").pk)
    if known_ids:
        config += KNOWN.format(deployment=furnished.endpoints.get().pk)
        config += ids_by_route(furnished)
        options += ["--include-path-regex", f"[{{]|{CALLS_THE_JUDGE}"]
    else:
        # This pass makes up the judge's address, which nothing may then call.
        options += ["--exclude-path-regex", CALLS_THE_JUDGE]
    (tmp_path / "schemathesis.toml").write_text(config)
    fuzz(api.key, tmp_path, *options)
    assert api.get("/keys").status_code == 200


@pytest.mark.slow
def test_schemathesis_finds_only_declared_responses_for_the_installation(
    transactional_db, project, tmp_path
):
    project.problem_searches.create(state="failed", error="No memory.")
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.project" = "shop"')
    fuzz(create_installation_key(name="test")[1], tmp_path, "--include-tag", "installation")


def test_every_route_declares_what_it_answers(db, client):
    paths = client.get("/api/v1/openapi.json").json()["paths"]
    undeclared = []
    for path, operations in paths.items():
        for method, operation in operations.items():
            [success] = [
                response for status, response in operation["responses"].items() if status[0] == "2"
            ]
            schemas = [media.get("schema", {}) for media in success.get("content", {}).values()]
            if not schemas or not all(map(says_something, schemas)):
                undeclared.append(f"{method} {path}")
    assert len(paths) > 50
    assert undeclared == []


def test_the_schema_is_built_once():
    assert ninja.get_openapi_schema(path_params={}) is ninja.get_openapi_schema()


def says_something(schema):
    is_bare_object = schema.get("type") == "object" and "properties" not in schema
    return bool(schema) and not is_bare_object


def test_an_address_that_matches_no_route_is_refused_in_json(api, client):
    response = api.get("/runs/latest")
    assert response.status_code == 404
    assert response.json() == {"error": "This project has nothing at this address."}
    assert "<h1>Not found</h1>" in client.get("/nowhere/").text
