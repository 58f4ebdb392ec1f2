import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.servers import answers, free_port
from tests.support import wait_for
from tests.webapp.helpers import trace

EXAMPLES = os.environ.get("TEST_FUZZ_ROUNDS", "20")


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(installation):
    installation.url = f"http://127.0.0.1:{(port := free_port())}"
    app = installation.project("shop")
    # With no worker to act on them, the addresses that it makes up are only stored.
    with installation.service("web", "--port", port).running() as web:
        wait_for(lambda: answers(f"{installation.url}/readyz"))
        app.post("/api/v1/traces", json=trace(id="0"))
        command = [Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{app.base_url}/api/v1/openapi.json", "--checks", "not_a_server_error"]
        command += ["--header", f"Authorization: {app.headers['Authorization']}", "--seed", "0"]
        command += ["--phases", "coverage,fuzzing", "--max-examples", EXAMPLES, "--no-shrink"]
        command += ["--suppress-health-check", "all", "--generation-database", "none"]
        result = subprocess.run(command, cwd=installation.folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + web.log.read_text()
