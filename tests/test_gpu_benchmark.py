import json
import subprocess
import sys

import pytest

WITHOUT_DJANGO = """
import runpy, sys
sys.modules["django"] = None
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


@pytest.mark.slow
def test_our_side_runs_at_a_tiny_size_without_django(pytestconfig):
    arguments = ["--tiny", "--rounds", "1", "--side", "ours", "step"]
    command = [sys.executable, "-c", WITHOUT_DJANGO, *arguments]
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    metrics = json.loads(output.splitlines()[-1])
    assert {"sampling_ms_a_token", "update_share_of_peak", "gigabytes"} < set(metrics)
