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
# `httpx.get` would load the certificates again for each poll, and so slow the server it waits for.
_poller = httpx.Client(timeout=120, limits=httpx.Limits(max_keepalive_connections=0))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def peer_command(name: str, command: str, packages: Sequence[str]) -> str:
    """Return the path of a peer's command, installed at first use in an environment of its own.

    Those environments are in the folder that BENCHMARK_PEERS names, or else inside this one.
    """
    peers = os.environ.get("BENCHMARK_PEERS") or Path(sys.prefix, "peers")
    folder = Path(peers, name).absolute()
    if not (folder / "installed").exists():
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = folder / "bin" / "pip"
        subprocess.run([pip, "install", "-q", *packages], check=True, stdout=sys.stderr)
        (folder / "installed").touch()
    return str(folder / "bin" / command)


def instant_model_command(port: int) -> list[str]:
    """Return the command that starts a model server which answers at once."""
    repository = Path(__file__).parents[1]
    return [
        sys.executable,
        "-m",
        "uvicorn",
        "benchmarks.instant:app",
        "--lifespan=off",
        f"--app-dir={repository}",
        "--log-level=warning",
        f"--port={port}",
    ]


def wait_until(condition: Callable[[], object], seconds: float = 600) -> None:
    """Wait until the condition holds, or end the benchmark after this many seconds."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("A server did not get there in time.")
        time.sleep(0.02)


def answers(url: str) -> bool:
    """Say whether a GET of this address succeeds."""
    try:
        return _poller.get(url).is_success
    except httpx.TransportError:
        return False


def send_all(
    port: int, path: str, headers: dict[str, str], bodies: Sequence[bytes], clients: int
) -> None:
    """Post the bodies over one connection for each client. A failure ends the benchmark."""

    def client(share: Sequence[bytes]) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            for body in share:
                connection.request("POST", path, body, headers)
                reply = connection.getresponse()
                answer = reply.read()
                if reply.status != 200 or b'"error"' in answer:
                    raise RuntimeError(f"{path} answered {reply.status}: {answer[:200]!r}")

    shares = [bodies[first::clients] for first in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        # Reading the results raises a client's error.
        list(pool.map(client, shares))


@contextmanager
def running(command: list[str], environment: dict[str, str], log: Path) -> Iterator[int]:
    """Run a command during the block, and yield its process id. Show its log after an error."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            cwd=log.parent,
        )
    try:
        yield process.pid
    except BaseException:
        print(log.read_text()[-2000:], file=sys.stderr)
        raise
    finally:
        process.terminate()
        process.wait()


def _find_initdb() -> str:
    """Return the path of PostgreSQL's `initdb`, which Debian does not put on the PATH."""
    on_path = shutil.which("initdb")
    if on_path:
        return on_path

    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not installed:
        sys.exit("Install PostgreSQL's server, or pass --databases sqlite.")
    return str(installed[0])


@contextmanager
def database_url(database: str) -> Iterator[str]:
    """Yield a new database's DATABASE_URL. PostgreSQL runs with the settings that it ships with."""
    if database == "sqlite":
        yield ""
        return

    initdb = _find_initdb()
    # PostgreSQL refuses to run as root.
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
    """A running installation, and the API key of its project."""

    port: int
    key: str
    environment: dict[str, str]
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}

    def send(self, path: str, bodies: Sequence[bytes], clients: int) -> None:
        send_all(self.port, path, self.headers, bodies, clients)

    def finds(self, word: str) -> bool:
        """Say whether a search for this word finds a trace."""
        response = _poller.get(
            f"{self.url}/api/v1/traces", params={"q": word}, headers=self.headers
        )
        return bool(response.json()["items"])

    def signed_in(self) -> httpx.Client:
        """Create the admin by the one-time link in the log, and return a signed-in client."""
        [link] = re.findall(r"http://\S+/setup/\S+", self.log.read_text())
        browser = httpx.Client(base_url=self.url, timeout=120)
        token = browser.get(link).cookies["csrftoken"]
        account = {"username": "bench", "password": "wheel-and-trace"}
        browser.post(link, data=account | {"csrfmiddlewaretoken": token})
        return browser


def create_project(environment: dict[str, str], *options: str) -> str:
    """Create a project named bench, and return its API key."""
    command = [TRACEWHEEL, "project", "create", "bench", "--json", *options]
    output = subprocess.check_output(command, env=os.environ | environment)
    return str(json.loads(output)["api_key"])


@contextmanager
def tracewheel(database: str, *project_options: str) -> Iterator[Tracewheel]:
    """Run `tracewheel up` with no inference server, and with one project named bench."""
    with tempfile.TemporaryDirectory() as home, database_url(database) as url:
        environment = embedded_in(home) | {"DATABASE_URL": url}
        port = free_port()
        key = create_project(environment, *project_options)

        log = Path(home, "up.log")
        with running([TRACEWHEEL, "up", "--no-inference", f"--port={port}"], environment, log):
            wait_until(lambda: "is ready" in log.read_text(), seconds=120)
            # The worker and the scheduler are still starting.
            time.sleep(5)
            yield Tracewheel(port, key, environment, log)


@contextmanager
def product(
    settings: dict[str, str] | None = None, *, inference: bool = True
) -> Iterator[tuple[str, Callable[[str], str]]]:
    """Run Tracewheel with `settings` in its environment, and by default its built-in server.

    Yield its address, and a function that creates a project of some name and returns its API key.
    """
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(embedded_in(home) | (settings or {}))
        bootstrap.set_up_django()
        bootstrap.migrate()
        from webapp.cli.supervisor import supervising
        from webapp.onboarding.actions import start_project

        def new_key(project_name: str) -> str:
            _, key = start_project(name=project_name, actor="the benchmark")
            return key

        with supervising(0, inference=inference) as supervisor:
            if inference:
                supervisor.wait_for_models()
            yield supervisor.url, new_key


@contextmanager
def serving(route: str, answer: Callable[[Any], Any]) -> Iterator[str]:
    """Answer JSON posts to this route one at a time, and yield the server's address."""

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
