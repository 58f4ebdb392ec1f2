import gc
import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from filelock import FileLock

from learning.start_up import long_lived_objects


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Import torch only where tests run. The process that hands them out then starts sooner."""
    if session.config.pluginmanager.has_plugin("dsession"):
        return (yield)
    with long_lived_objects():
        for plugin in ("tests.model_fixtures", "tests.object_store", "tests.seeding"):
            session.config.pluginmanager.import_plugin(plugin)
        collected = yield
    gc.set_threshold(100_000)
    return collected


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TEST_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"TEST_FORBID_SKIPS is set: {report.longrepr}"
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items, config):
    import torch

    if not torch.cuda.is_available():
        # Deselected and not skipped, since CI has no GPU and fails on a skip.
        config.hook.pytest_deselected(items=[item for item in items if "cuda" in item.keywords])
        items[:] = [item for item in items if "cuda" not in item.keywords]
    # The longest go first, so that no process is left alone with one at the end. The ranks need no
    # database, so one process runs them while the other migrates.
    items.sort(key=lambda item: (item.path.stem != "test_sharded", item.path.parent.name != "e2e"))


@pytest.fixture(autouse=True)
def no_judge_is_known():
    """A stand-in may get the port of an earlier test's, whose refusals would be remembered."""
    from learning.rewards.judge_requests import needs_of

    needs_of.cache_clear()


@pytest.fixture(scope="session")
def migrated(pytestconfig):
    """The SQLite database of a new data folder. Making it is slow, so it is kept between runs."""
    root = pytestconfig.rootpath
    sources = [root / "webapp/settings.py", root / "webapp/core/data_folder.py"]
    sources += root.glob("webapp/*/migrations/*.py")
    digest = hashlib.sha256(f"{version('django')} {version('django-axes')}".encode())
    for path in sorted(sources):
        digest.update(bytes(path) + path.read_bytes())

    folder = pytestconfig.cache.mkdir("migrated")
    database = folder / digest.hexdigest() / "tracewheel.sqlite3"
    with FileLock(folder / "lock"):
        if not database.exists():
            draft = folder / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            command = [sys.executable, root / "manage.py", "migrate"]
            variables = {"TRACEWHEEL_HOME": str(draft), "DATABASE_URL": ""}
            # With no umask, only the product's own care keeps the new folder private.
            subprocess.check_output(command, env=os.environ | variables, umask=0)
            draft.rename(database.parent)
    return database
