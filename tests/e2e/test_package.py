"""Installs the package as a user does, and runs it away from the checkout."""

import json
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests import tiny
from tests.e2e.processes import Process
from tests.support import wait_for
from webapp.cli.supervisor import free_port

ROOT = Path(__file__).parents[2]


def installed(source, folder):
    """The command in a new environment, which borrows only the dependencies of this one."""
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder])
    # A path in a .pth file is not searched for more of them, so the editable install stays out.
    [packages] = folder.glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.check_call([*pip, "install", "-q", "--no-deps", "--no-compile", source])
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "tracewheel"


def files_of(command):
    [packages] = command.parents[1].glob("lib/*/site-packages")
    return {path.relative_to(packages) for path in packages.glob("*/**/*.*")}


@pytest.mark.slow
def test_a_wheel_runs_the_demo_and_a_git_url_installs_the_same_files(installation, tmp_path):
    """Of the last commit, which is all that a git URL sees."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    subprocess.check_call(["git", "clone", "-q", ROOT, clone := tmp_path / "clone"])
    subprocess.check_call(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, clone]
    )
    command = installed(next(tmp_path.glob("*.whl")), tmp_path / "environment")
    assert files_of(command) == files_of(installed(f"git+{ROOT.as_uri()}", tmp_path / "from-git"))
    find = "import webapp.demo.data as data; print(data.__file__, len(data.load_data(None).train))"
    found = subprocess.check_output([command.with_name("python"), "-Pc", find], text=True)
    assert re.fullmatch(f"{re.escape(str(tmp_path))}/environment/.* 1200\n", found)

    installation.command = command
    installation.folder = tmp_path / "empty"
    installation.folder.mkdir()
    assert_the_demo_plays_both_rounds(installation, tmp_path)
    installation.up("--no-inference")
    assets = re.findall(r'"(/static/[^"]+)"', httpx.get(f"{installation.url}/sign-in/").text)
    assert {httpx.get(installation.url + asset).status_code for asset in assets} == {200}


def assert_the_demo_plays_both_rounds(installation, tmp_path):
    test = tiny.save_demo_data(tmp_path, 700)
    options = ["--data", tmp_path, "--exit", "--port", 0, "--corrections", 40, "--flags", 50]
    result = installation.run("demo", *options, "--report", "report.json")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Dashboard: http://127.0.0.1:")

    report = json.loads((installation.folder / "report.json").read_text())
    assert (report["corrections"], report["flags"]) == (40, 50)
    assert report["accuracy"]["base"] < 0.1
    assert report["accuracy"]["grpo"] > 0.9
    assert report["releases"][0]["status"] == "promoted"
    problem = report["problems"][0]
    assert (problem["name"], problem["state"]) == ("unlisted, choice", "closed")
    assert "closed. Release 1 closed it." in result.stdout
    assert report["promoted"] == (report["candidates"]["final"] == "run-2")

    exported = installation.run("export", "--project", report["project"]).stdout
    traces = [json.loads(line) for line in exported.splitlines()]
    asked = [stored["messages"][1]["content"] for stored in traces]
    assert len(asked) == len(set(asked))
    assert not set(asked) & {text for text, _ in test}
    sources = [label["source"] for stored in traces for label in stored["labels"]]
    assert sources == ["simulated"] * (90 + report["evaluation_labels"] + report["live_feedback"])


def test_the_quick_start_works_as_it_is_written(installation):
    """With the tests' model and a free port. The environment is the one that `make` has set up."""
    readme = (ROOT / "README.md").read_text()
    first, start, ask = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)[:3]
    for target in re.findall(r"^make (\w+)", first, re.MULTILINE):
        subprocess.check_output(["make", "--dry-run", target], cwd=ROOT)
    shutil.rmtree(installation.environment["TRACEWHEEL_HOME"], ignore_errors=True)
    (installation.folder / ".venv").symlink_to(sys.prefix)
    script = start.replace("tracewheel up", f"tracewheel up --port {(port := free_port())}")
    there = {"env": installation.environment, "cwd": installation.folder}
    with Process(["bash", "-ec", script], installation.log, **there).running() as shell:
        wait_for(lambda: shell.check() or "is ready" in shell.log.read_text())
        [key] = re.findall(r"tw_[\w-]+", shell.log.read_text())
        call = f"KEY={key}\n{ask.replace(':8000', f':{port}')}"
        reply = json.loads(subprocess.check_output(["bash", "-ec", call], **there))
        assert reply["choices"][0]["message"]["role"] == "assistant"
        stored = f"http://127.0.0.1:{port}/api/v1/traces/{reply['id']}"
        assert "my card" in httpx.get(stored, headers={"Authorization": f"Bearer {key}"}).text
