"""The database and export beside this file were written by an earlier version."""

import json
import lzma
import os
import subprocess
import sys
from pathlib import Path

EARLIER = Path(__file__).with_name("before_experiments")
READ = """
import json
from webapp.releases.stages import advance_release
from webapp.rubrics.judges import judge_for
from webapp.traces.filters import TraceFilter
from webapp.traces.search import matching_pks
release = Release.objects.get()
advance_release(release=release)
found = {"live": release.live, "status": release.status, "key": judge_for(release.project).api_key}
trace = Trace.objects.earliest("pk")
words = TraceFilter(q=trace.first_question)
found["searchable"] = trace.pk in matching_pks(trace.project, words)
print(json.dumps(found | {"replicas": list(Replica.objects.values_list("url", flat=True))}))
"""


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_an_earlier_database_opens_whole_and_its_live_test_goes_on(tmp_path):
    packed = EARLIER.with_suffix(".sqlite3.xz").read_bytes()
    (tmp_path / "tracewheel.sqlite3").write_bytes(lzma.decompress(packed))
    own = {"TRACEWHEEL_HOME": str(tmp_path), "TRACEWHEEL_SECRET_KEY": "only-for-this-test"}

    def run(*arguments):
        command = [Path(sys.executable).with_name("tracewheel"), *arguments]
        printed = subprocess.check_output(command, env=os.environ | own | {"DATABASE_URL": ""})
        return [json.loads(line) for line in printed.splitlines() if line.startswith(b"{")]

    before = [*map(json.loads, EARLIER.with_suffix(".jsonl").read_text().splitlines())]
    assert holds(run("export", "--project", "shop"), before)
    arms = {"champion": {"units": 6, "mean": 0}, "challenger": {"units": 6, "mean": 1}}
    kept = {"status": "live", "key": "sk-kept", "replicas": ["http://127.0.0.1:8001/v1"]}
    assert holds(run("manage", "shell", "-c", READ), [kept | {"live": arms, "searchable": True}])
