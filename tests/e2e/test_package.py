"""Installs the package as a user does, and runs it away from the checkout."""

import json
import re
import site
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests import tiny
from tests.e2e.processes import Process
from tests.support import wait_for
from webapp.stack import free_port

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
    return {it.relative_to(packages) for it in packages.glob("*/**/*.*")}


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
    (empty := tmp_path / "empty").mkdir()
    there = {"env": installation.environment, "cwd": empty}
    find = "import webapp.demo.data as it; print(it.__file__, len(it.load_data(None).train))"
    found = subprocess.check_output([command.with_name("python"), "-c", find], text=True, **there)
    assert re.fullmatch(f"{re.escape(str(tmp_path))}/environment/.* 1200\n", found)

    tiny.save_demo_data(tmp_path, 300)
    options = [
        "--data",
        tmp_path,
        "--corrections",
        16,
        "--flags",
        16,
        "--port",
        port := free_port(),
    ]
    with Process([command, "demo", *options], tmp_path / "log", **there).running() as demo:
        wait_for(lambda: demo.check() or "is ready" in demo.log.read_text(), 600)
        url = f"http://127.0.0.1:{port}"
        assets = re.findall(r'"(/static/[^"]+)"', httpx.get(f"{url}/sign-in/").text)
        assert [httpx.get(url + it).status_code for it in assets] == [200] * len(assets) != []
    assert "GRPO" in demo.log.read_text()


def test_the_quick_start_works_as_it_is_written(installation):
    """With the tests' model and a free port. The environment is the one that `make` has set up."""
    readme = (ROOT / "README.md").read_text()
    first, start, ask = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)[:3]
    for target in re.findall(r"^make (\w+)", first, re.MULTILINE):
        subprocess.check_output(["make", "--dry-run", target], cwd=ROOT)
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
