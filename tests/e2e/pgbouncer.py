"""A real PgBouncer in transaction mode, on loopback."""

import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.e2e.processes import Process
from tests.support import wait_for
from webapp.cli.supervisor import free_port

_SETTINGS = """\
[databases]
* = host={server.hostname} port={server.port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
default_pool_size = {pool_size}
max_client_conn = 500
query_wait_timeout = 60
server_login_retry = 1
server_round_robin = 1
server_reset_query = DISCARD ALL
server_reset_query_always = 1
"""


@contextmanager
def pgbouncer(database_url, pool_size=4):
    """Yield a running `Process` whose `url` leads to the same database.

    It wipes the session after every transaction, so whatever relies on one fails every time.
    """
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("pgbouncer is not installed")
    server = urlsplit(database_url)
    port = free_port()
    # It refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "users").write_text(f'"{server.username}" ""\n')
        settings = _SETTINGS.format(server=server, port=port, pool_size=pool_size)
        Path(folder, "pgbouncer.ini").write_text(settings)
        pooler = Process([program, "pgbouncer.ini"], Path(folder, "log"), cwd=folder, user=user)
        pooler.url = f"postgresql://{server.username}@127.0.0.1:{port}{server.path}"

        def answers():
            pooler.check()
            with suppress(psycopg.OperationalError), psycopg.connect(pooler.url):
                return True

        with pooler.running():
            wait_for(answers)
            yield pooler
