"""An installation whose processes share no folder, as on Kubernetes, and a search of all of it."""

import os
import shutil
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import httpx
import psycopg
import pytest
from redis import Redis

from tests.e2e.conftest import Installation
from tests.e2e.pgbouncer import pgbouncer
from tests.e2e.processes import ModelServer, Process, postgresql, redis
from tests.object_store import BUCKET
from tests.support import wait_for
from tests.webapp.privacy.remains import holds
from webapp.cli.supervisor import free_port

WEBS = ("web-1", "web-2")
WORKERS = ("worker-1", "worker-2")
SERVERS = ("server-1", "server-2")
# Replicas see their adapters at one path. This one leads each to its own folder, as a mount would.
_OWN_FOLDER = Path("/proc/self/cwd")
_READ_COMMANDS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"set": ("SMEMBERS",),
    b"list": ("LRANGE", 0, -1),
    b"zset": ("ZRANGE", 0, -1),
    # The key has gone since it was listed.
    b"none": ("EXISTS",),
}


class Cluster:
    """`parts` has each process by its name, which is also that of its folder."""

    def __init__(self, folder, garage):
        self.parts = {}
        self.disks = folder / "disks"
        self.logs = folder / "logs"
        self.logs.mkdir()
        self.garage = garage
        self._folder = folder
        self._storage_url = garage.new_url()

    @contextmanager
    def running(self, model, judge_url):
        """Start every part, and create the project `shop`."""
        if not _OWN_FOLDER.exists():
            pytest.skip("There is no /proc, by which each server finds its own adapters")
        with ExitStack() as held:
            database = held.enter_context(postgresql())
            self.parts["postgresql"] = database
            self.parts["pgbouncer"] = held.enter_context(pgbouncer(database.url, pool_size=8))
            self.parts["redis"] = held.enter_context(redis(self._folder).running())
            for name in SERVERS:
                self._add_server(held, name, model)

            environment = self._environment(model, judge_url)
            ports = {name: free_port() for name in WEBS}
            self.urls = [f"http://127.0.0.1:{port}" for port in ports.values()]
            options = self._on_own_disk("operator", environment)
            self.operator = Installation(options["cwd"], options["env"])
            self.operator.url = self.urls[0]
            self.app = held.enter_context(self.operator.project("shop"))

            commands = {name: ["web", "--port", port] for name, port in ports.items()}
            commands |= {name: ["worker"] for name in WORKERS} | {"scheduler": ["scheduler"]}
            for name, arguments in commands.items():
                self._add(held, name, arguments, self._on_own_disk(name, environment))
            self.wait_until_ready()
            yield self

    def wait_until_ready(self):
        def is_ready(name, url):
            self.parts[name].check()
            with suppress(httpx.TransportError):
                return self.app.get(f"{url}/readyz").is_success

        wait_for(lambda: all(map(is_ready, WEBS, self.urls)))
        wait_for(lambda: all(self.parts[name].models() for name in SERVERS))

    @contextmanager
    def without(self, name):
        """Kill a part with its children, and afterwards start it again on the same folder."""
        self.parts[name].kill()
        try:
            yield
        finally:
            self.parts[name].start()

    @contextmanager
    def without_server(self, name):
        """Kill an inference server and its sidecar, and afterwards start both on an empty disk."""
        with self.without(name), self.without(f"{name}-sidecar"):
            shutil.rmtree(self.disks / name)
            (self.disks / name).mkdir()
            yield

    def places_with(self, text):
        """Return the tables, objects, files and keys of Redis that hold the text, in any form."""
        readers = (self._tables, self._objects, self._files, self._redis_keys)
        return {place for read in readers for place, data in read() if holds(data, text)}

    def files_with(self, text):
        return {place for place, data in self._files() if holds(data, text)}

    def _environment(self, model, judge_url):
        servers = [self.parts[name].url for name in SERVERS]
        environment = os.environ | self.garage.environment(self._storage_url)
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        return environment | {
            "DATABASE_URL": self.parts["pgbouncer"].url,
            "CELERY_BROKER_URL": self.parts["redis"].url,
            "TRACEWHEEL_SECRET_KEY": "the same in every process",
            "TRACEWHEEL_BASE_MODEL": model,
            "TRACEWHEEL_UPSTREAM": servers[0],
            "TRACEWHEEL_UPSTREAM_REPLICAS": ",".join(servers),
            "TRACEWHEEL_ADAPTER_FOLDER": str(_OWN_FOLDER / "adapters"),
            "TRACEWHEEL_JUDGE_URL": judge_url,
            "TRACEWHEEL_JUDGE_MODEL": "m",
            "TRACEWHEEL_STRANDED_SECONDS": "10",
        }

    def _on_own_disk(self, name, environment):
        """Return the options of a process whose data and temporary files are in a new folder."""
        disk = self.disks / name
        disk.mkdir(parents=True)
        own = {"TRACEWHEEL_HOME": str(disk / "home"), "TMPDIR": str(disk)}
        return {"cwd": disk, "env": environment | own}

    def _add(self, held, name, arguments, options):
        command = [Path(sys.executable).with_name("tracewheel"), *arguments]
        process = Process(command, self.logs / f"{name}.log", **options)
        self.parts[name] = held.enter_context(process.running())

    def _add_server(self, held, name, model):
        """Neither the server nor its sidecar gets the database, the broker or a right to write."""
        environment = os.environ | {"DATABASE_URL": "", "CELERY_BROKER_URL": ""}
        options = self._on_own_disk(name, environment)
        command = [sys.executable, "-m", "learning.server", model]
        server = ModelServer(model, command, self.logs / f"{name}.log", **options)
        self.parts[name] = held.enter_context(server.running())

        with_store = options["env"] | self.garage.environment(self._storage_url, read_only=True)
        arguments = ["sync-adapters", options["cwd"] / "adapters"]
        self._add(held, f"{name}-sidecar", arguments, options | {"env": with_store})

    def _tables(self):
        with psycopg.connect(self.parts["postgresql"].url, autocommit=True) as database:
            tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            for (table,) in tables.fetchall():
                rows = database.execute(f'SELECT * FROM "{table}"').fetchall()
                for data in _bytes_in(rows):
                    yield f"table {table}", data

    def _objects(self):
        variables = self.garage.environment(self._storage_url, read_only=True)
        client = boto3.client(
            "s3",
            endpoint_url=self.garage.url,
            region_name=variables["AWS_DEFAULT_REGION"],
            aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        )
        # Other tests' installations have other prefixes.
        prefix = self._storage_url.removeprefix(f"s3://{BUCKET}/") + "/"
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix):
            for key in (entry["Key"] for entry in page.get("Contents", [])):
                with suppress(client.exceptions.NoSuchKey):
                    data = client.get_object(Bucket=BUCKET, Key=key)["Body"].read()
                    yield f"object {key.removeprefix(prefix)}", key.encode() + b"\n" + data

    def _files(self):
        # `os.walk` passes over a folder that is deleted meanwhile.
        for folder, _, names in [*os.walk(self.disks), *os.walk(self.logs)]:
            for file in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    if file.is_file():
                        yield f"file {file.relative_to(self._folder)}", file.read_bytes()

    def _redis_keys(self):
        with Redis.from_url(self.parts["redis"].url) as client:
            for key in client.scan_iter():
                command, *arguments = _READ_COMMANDS[client.type(key)]
                value = client.execute_command(command, key, *arguments)
                for data in _bytes_in([key, value]):
                    yield f"redis {key.decode()}", data


def _bytes_in(value):
    """Yield a value as text, and then each binary part of it, which may be compressed."""
    yield str(value).encode()
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, bytes):
            yield part
        elif isinstance(part, dict):
            pending += part.items()
        elif isinstance(part, list | tuple | set):
            pending += part
