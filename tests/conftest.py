import os
import subprocess
import sys

import pytest
import torch
from filelock import FileLock

from learning.models.policy import load_policy
from learning.server.app import create_app
from learning.server.engine import Engine
from tests import tiny, tiny_agent
from tests.support import serving


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TEST_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"TEST_FORBID_SKIPS is set: {report.longrepr}"
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items, config):
    if not torch.cuda.is_available():
        # Deselected and not skipped, since CI has no GPU and fails on a skip.
        config.hook.pytest_deselected(items=[item for item in items if "cuda" in item.keywords])
        items[:] = [item for item in items if "cuda" not in item.keywords]
    # The longest go first, so that no process is left alone with one at the end.
    items.sort(key=lambda item: item.path.parent.name != "e2e")


@pytest.fixture(scope="session")
def migrated(tmp_path_factory, worker_id, pytestconfig):
    """An empty SQLite database, made once for all test processes, since that takes seconds."""
    own = tmp_path_factory.getbasetemp()
    folder = own if worker_id == "master" else own.parent
    home = folder / "migrated"
    done = folder / "migrated.done"
    with FileLock(folder / "migrated.lock"):
        if not done.exists():
            command = [sys.executable, pytestconfig.rootpath / "manage.py", "migrate"]
            variables = {"TRACEWHEEL_HOME": str(home), "DATABASE_URL": ""}
            subprocess.check_output(command, env=os.environ | variables)
            done.touch()
    return home / "tracewheel.sqlite3"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.save_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def adapters(tiny_model, tmp_path_factory):
    """One adapter that names the kind, and one that answers "fruit" to everything."""
    lessons = {
        "right": tiny.tasks(64),
        "lazy": [tiny.with_reference(task, "fruit") for task in tiny.tasks(64)],
    }
    settings = {"steps": 0, "warm_start_epochs": 10, "warm_start_rate": 3e-3}
    return {
        name: tiny.trainer(tiny_model, tasks, examples=tiny.examples(tasks), **settings)
        .run(tmp_path_factory.mktemp(name))
        .adapter
        for name, tasks in lessons.items()
    }


@pytest.fixture(scope="session")
def engine(tiny_model):
    return Engine(load_policy(tiny_model, torch.float32))


@pytest.fixture(scope="session")
def inference_url(engine):
    with serving(create_app(engine)) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="session")
def agent_model(tmp_path_factory):
    return tiny_agent.save_model(tmp_path_factory.mktemp("agent-model"))


@pytest.fixture(scope="session")
def agent_url(agent_model):
    with serving(create_app(Engine(load_policy(agent_model, torch.float32)))) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="session")
def guessing_agent(agent_model, tmp_path_factory):
    settings = {"steps": 0, "warm_start_epochs": 8, "warm_start_rate": 3e-3}
    lessons = tiny_agent.guessing_lessons(64)
    trainer = tiny.trainer(agent_model, [], examples=lessons, **settings)
    return trainer.run(tmp_path_factory.mktemp("guessing")).adapter
