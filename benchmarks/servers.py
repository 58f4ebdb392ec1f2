"""Starts what a benchmark measures, on loopback and in a folder that is then removed."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.options import embedded_in
from webapp.core import bootstrap

TRACEWHEEL = str(Path(sys.executable).with_name("tracewheel"))
DATABASES = ("sqlite", "postgresql")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def peer_command(name: str, command: str, packages: Sequence[str]) -> str:
    """A peer is installed in an environment of its own, at first use."""
    folder = Path(sys.prefix, "peers", name)
    if not (folder / "installed").exists():
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", *packages], check=True, stdout=2)
        (folder / "installed").touch()
    return str(folder / "bin" / command)


def instant_model(port: int) -> list[str]:
    """The command of a model server that answers at once."""
    command = [sys.executable, "-m", "uvicorn", "benchmarks.instant:app", "--lifespan", "off"]
    return [
        *command,
        f"--app-dir={Path(__file__).parents[1]}",
        "--log-level=warning",
        f"--port={port}",
    ]


def wait_until(condition: Callable[[], object], seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("A server did not get there in time.")
        time.sleep(0.02)


def answers(url: str) -> bool:
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def send_all(
    port: int, path: str, headers: dict[str, str], bodies: Sequence[bytes], clients: int
) -> None:
    """Each client keeps one connection. A request that fails ends the benchmark."""

    def client(share: Sequence[bytes]) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            for body in share:
                connection.request("POST", path, body, headers)
                reply = connection.getresponse()
                answer = reply.read()
                if reply.status != 200 or b'"error"' in answer:
                    raise RuntimeError(f"{path} answered {reply.status}: {answer[:200]!r}")

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, [bodies[n::clients] for n in range(clients)]))


@contextmanager
def running(command: list[str], environment: dict[str, str], log: Path) -> Iterator[int]:
    """Gives the process's id."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=output, stderr=output, cwd=log.parent
        )
    try:
        yield process.pid
    except BaseException:
        print(log.read_text()[-2000:], file=sys.stderr)
        raise
    finally:
        process.terminate()
        process.wait()


@contextmanager
def database_url(database: str) -> Iterator[str]:
    """PostgreSQL runs with the settings that it ships with."""
    if database == "sqlite":
        yield ""
        return
    installed = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not (initdb := next(filter(None, installed), None)):
        sys.exit("Install PostgreSQL's server, or pass --databases sqlite.")
    user = "postgres" if os.geteuid() == 0 else None
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:

        def run(program: str, *arguments: str) -> None:
            command = [str(Path(initdb).with_name(program)), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "bench", "--auth", "trust", "-E", "UTF8", "--locale", "C.UTF-8")
        run("pg_ctl", "-l", "log", "-o", f"-p {port} -k {folder} -h 127.0.0.1", "start")
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@dataclass
class Tracewheel:
    port: int
    key: str
    environment: dict[str, str]
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def send(self, path: str, bodies: Sequence[bytes], clients: int) -> None:
        send_all(self.port, path, {"Authorization": f"Bearer {self.key}"}, bodies, clients)

    def finds(self, word: str) -> bool:
        headers = {"Authorization": f"Bearer {self.key}"}
        found = httpx.get(f"{self.url}/api/v1/traces", params={"q": word}, headers=headers)
        return bool(found.json()["items"])

    def signed_in(self) -> httpx.Client:
        [link] = re.findall(r"http://\S+/setup/\S+", self.log.read_text())
        browser = httpx.Client(base_url=self.url, timeout=120)
        token = browser.get(link).cookies["csrftoken"]
        account = {"username": "bench", "password": "wheel-and-trace"}
        browser.post(link, data=account | {"csrfmiddlewaretoken": token})
        return browser


@contextmanager
def tracewheel(database: str, *project_options: str) -> Iterator[Tracewheel]:
    """`tracewheel up`, with one project named bench."""
    with tempfile.TemporaryDirectory() as home, database_url(database) as url:
        environment = embedded_in(home) | {"DATABASE_URL": url}
        port = free_port()
        create = [TRACEWHEEL, "project", "create", "bench", "--json", *project_options]
        key = json.loads(subprocess.check_output(create, env=os.environ | environment))["api_key"]
        log = Path(home, "up.log")
        with running([TRACEWHEEL, "up", "--no-inference", f"--port={port}"], environment, log):
            wait_until(lambda: "is ready" in log.read_text(), 120)
            # The worker and the scheduler are still starting.
            time.sleep(5)
            yield Tracewheel(port, key, environment, log)


@contextmanager
def product(settings: dict[str, str] | None = None) -> Iterator[tuple[str, Callable[[str], str]]]:
    """With the built-in inference server. Gives its address, and what makes a project's key."""
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(embedded_in(home) | (settings or {}))
        bootstrap.set_up_django()
        bootstrap.migrate()
        from webapp.cli.supervisor import supervising
        from webapp.onboarding.actions import start_project

        with supervising(0, inference=True) as supervisor:
            supervisor.wait_for_models()
            yield supervisor.url, lambda name: start_project(name=name, actor="the benchmark")[1]


@contextmanager
def serving(route: str, answer: Callable[[Any], Any]) -> Iterator[str]:
    """Answers JSON posts, one at a time. Gives the server's address."""

    async def handle(request: Request) -> JSONResponse:
        return JSONResponse(answer(await request.json()))

    app = Starlette(routes=[Route(route, handle, methods=["POST"])])
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="warning"))
    threading.Thread(target=server.run, daemon=True).start()
    wait_until(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
