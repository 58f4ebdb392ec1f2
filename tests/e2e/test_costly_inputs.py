import json
import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

REFUSALS = {
    "gzip to gateway": (413, "larger than 64 MB"),
    "gzip to webhook": (413, "larger than 64 MB"),
    "gzip to OTLP": (413, "larger than 64 MB"),
    "deflate": (413, "larger than 64 MB"),
    "rubbish to gateway": (400, "not valid JSON"),
    "rubbish to webhook": (400, "not JSON"),
    "rubbish to OTLP": (400, "not valid JSON"),
    "objects to gateway": (413, "more than 250,000 JSON values"),
    "objects to OTLP": (413, "more than 2,000,000 JSON values"),
    "objects to feedback": (413, "more than 250,000 JSON values"),
    "objects to comparisons": (413, "more than 250,000 JSON values"),
    "objects to rubrics": (413, "larger than 8 MB"),
    "objects to webhook": (400, "more than 1,000,000 JSON values"),
    "objects in an array": (200, '"accepted":1'),
    "bad messages": (400, "rejected"),
    "bad terms": (422, "terms"),
    "empty spans": (400, "more than 2,000,000 values"),
    "long note": (400, "The note is larger than 1 MB"),
    "long criterion": (413, "larger than 8 MB"),
    "long pin": (413, "larger than 8 MB"),
    "long name": (413, "larger than 8 MB"),
    "long id": (400, "at most 200 characters"),
    "long comparison": (200, "ids"),
    "long model": (404, "This key's model is shop"),
    "doubling references": (400, "more than 10,000 times"),
    # The editor shows a file's fault above the draft.
    "open brackets": (200, "nested more than 64 levels"),
    "long list": (200, "more than 50,000 keys and values"),
    "base 60": (200, "too many digits"),
}
PAGES = [
    "wide tables",
    "brackets",
    "nested quotes",
    "many tables",
    "deep result",
    "deep metadata",
    "5,000 messages",
    "20,000 calls",
    "huge cost",
    "overview",
    "compared text",
    "long reply",
]


def test_each_costly_input_is_refused_or_shown_under_a_cap_on_memory(
    migrated, tmp_path, pytestconfig
):
    shutil.copy(migrated, tmp_path)
    # Each of glibc's arenas would keep freed memory of its own, and so blur what is measured.
    variables = {"TRACEWHEEL_HOME": str(tmp_path), "DATABASE_URL": "", "MALLOC_ARENA_MAX": "1"}
    child = subprocess.run(
        [sys.executable, "-m", "tests.e2e.costly_inputs"],
        cwd=pytestconfig.rootpath,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    assert "MemoryError" not in child.stderr

    outcomes = json.loads(child.stdout)
    assert outcomes.keys() == {*REFUSALS, *PAGES}
    for name, (status, words) in REFUSALS.items():
        assert (name, outcomes[name]["status"]) == (name, status)
        assert words in outcomes[name]["text"], name
    for name in PAGES:
        assert (name, outcomes[name]["status"]) == (name, 200)
        assert outcomes[name]["bytes"] < 1_000_000, name
    for name, outcome in outcomes.items():
        assert outcome["kept_megabytes"] < 128, name
