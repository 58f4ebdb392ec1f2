"""What commit 4c78c2e offered still works. `recording.py` says how its recording is made."""

import json
import re

import pytest
from django.db.backends.postgresql import base as postgresql
from filelock import FileLock

from tests.compatibility import recording
from tests.compatibility.comparing import (
    changed_values,
    lost_types,
    narrowed_inputs,
    with_parsed_output,
)
from webapp.core.postgresql import base as our_postgresql

# An accepted difference: these config keys had fixed defaults. Left unset, each is null until the
# run chooses its value.
CHOSEN_BY_THE_RUN = "(token_budget|max_prompt_tokens|warm_start_batch|rollouts)"
ACCEPTED = [
    rf".* > config > as object > {CHOSEN_BY_THE_RUN}: default was \S+ and is None",
    rf" > GET /api/v1/schedule .* > config > {CHOSEN_BY_THE_RUN} was \S+ and is None",
    rf" > (POST|PUT) /api/v1/(runs|forecasts|schedule) .* > {CHOSEN_BY_THE_RUN} as \w+ is gone",
    # SQLite now also overwrites what is deleted, so that erased text leaves the file.
    r".* > OPTIONS > init_command was '(?P<old>.*)' and is '(?P=old); PRAGMA secure_delete=ON'",
]


@pytest.fixture(scope="session")
def then():
    return recording.recorded()


@pytest.fixture(scope="session")
def now(tmp_path_factory, worker_id, pytestconfig):
    """What today's code shows. It is observed once for all test processes."""
    own = tmp_path_factory.getbasetemp()
    file = (own if worker_id == "master" else own.parent) / "compatibility.json"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            folder = tmp_path_factory.mktemp("compatibility")
            file.write_text(json.dumps(recording.observe(pytestconfig.rootpath, folder)))
    return json.loads(file.read_text())


def assert_none(differences):
    broken = [line for line in differences if not re.fullmatch("|".join(ACCEPTED), line)]
    assert not broken, "\n".join(broken)


def test_every_route_accepts_the_same_parameters_fields_and_config_keys(then, now):
    assert_none(narrowed_inputs(then["routes"], now["routes"]))


def test_every_command_accepts_the_same_flags(then, now):
    assert_none(narrowed_inputs(then["commands"], now["commands"]))


def test_reading_the_same_data_gives_the_same_values(then, now):
    old = with_parsed_output(then["reads"])
    new = with_parsed_output(now["reads"])
    assert_none(changed_values(old, new))


def test_writes_answer_with_the_same_status_keys_and_types(then, now):
    statuses = {name: {"status": answer["status"]} for name, answer in then["writes"].items()}
    assert_none(changed_values(statuses, now["writes"]))
    assert_none(lost_types(then["writes"], now["writes"]))


def test_the_command_imports_and_exports_the_same_records(then, now):
    old = with_parsed_output(then["command output"])
    new = with_parsed_output(now["command output"])
    assert_none(changed_values(old, new))


def test_environment_variables_give_the_same_settings(then, now):
    # Our backend is a subclass of Django's, and opens the same database with the same options.
    assert issubclass(our_postgresql.DatabaseWrapper, postgresql.DatabaseWrapper)
    text = json.dumps(now["settings"]).replace(our_postgresql.__package__, postgresql.__package__)
    assert_none(changed_values(then["settings"], json.loads(text)))


def test_the_public_python_names_give_the_same_results(then, now):
    assert_none(changed_values(then["python"], now["python"]))


def test_the_recording_holds_a_success_of_all_routes_but_two(then):
    answers = then["reads"] | then["writes"]
    succeeded = [name for name, answer in answers.items() if answer["status"] < 300]
    routes = [name for name in then["routes"] if " > " not in name]
    unseen = [
        route
        for route in routes
        if not any(re.match(route.replace("{}", "[^/]+") + "[ ?]", name) for name in succeeded)
    ]
    assert unseen == ["POST /api/v1/runs/{}/resume", "POST /api/v1/runs/{}/v1/chat/completions"]
