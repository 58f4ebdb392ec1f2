"""Times the Overview page with a million traces, whose rows are made by bulk SQL."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from statistics import median
from typing import Any

import psutil
from django.db import connection, transaction

from benchmarks import servers
from benchmarks.options import embedded_in
from webapp.core import bootstrap

_DAYS_OF_TRAFFIC = 29
_PAGE_LOADS = 7
_PAGES = {
    "day": "overview/?days=1",
    "week": "overview/?days=7",
    "month": "overview/",
    "year": "overview/?days=365",
    # This page does little work, so its time shows how fast the machine is.
    "list of traces": "",
}
_MESSAGES = json.dumps(
    [
        {"role": "user", "content": "Where is my order? " * 20},
        {"role": "assistant", "content": "It ships today. " * 40},
    ]
)


def _insert_from(model: Any, source: str, /, **expressions: str) -> None:
    """Insert a row for each of `source`. A field with no SQL expression takes its default."""
    columns = []
    values = []
    parameters = []
    for field in model._meta.concrete_fields:
        if field.name in expressions:
            values.append(expressions[field.name])
        elif field.primary_key or field.null or field.has_db_default():
            continue
        else:
            values.append("%s")
            parameters.append(field.get_db_prep_save(field.get_default(), connection))
        columns.append(connection.ops.quote_name(field.column))

    table = model._meta.db_table
    sql = f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)} FROM {source}"
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)


def _add_traces(project: Any, count: int) -> None:
    """Spread traces of three models evenly over the days up to now, each with one call."""
    from webapp.traces.models import Call, Stretch, Trace
    from webapp.traces.periods import STRETCH_LENGTH

    span = _DAYS_OF_TRAFFIC * 86_400
    seconds = f"{datetime.now(UTC).timestamp() - span} + n * {span / count}"
    on_sqlite = connection.vendor == "sqlite"
    moment = f"datetime({seconds}, 'unixepoch')" if on_sqlite else f"to_timestamp({seconds})"
    numbers = f"""(
        WITH RECURSIVE numbers(n) AS (
            SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}
        )
        SELECT n FROM numbers
    ) AS numbers"""
    _insert_from(
        Trace,
        numbers,
        id="n",
        project=str(project.pk),
        external_id="'trace-' || n",
        timestamp=moment,
        changed_at=moment,
        model="'model-' || (n %% 3)",
        split="CASE WHEN n %% 7 = 0 THEN 'held-out' ELSE 'train' END",
        messages=f"'{_MESSAGES}'",
    )
    _insert_from(
        Call,
        "traces_trace",
        trace="id",
        turn="1",
        model="model",
        latency_ms="200 + id %% 900",
        usage="""'{"prompt_tokens": 100, "completion_tokens": 160, "cost": 0.0004}'""",
    )
    _insert_from(
        Stretch,
        f"traces_trace GROUP BY id / {STRETCH_LENGTH}",
        project=str(project.pk),
        number=f"id / {STRETCH_LENGTH}",
        earliest="MIN(timestamp)",
        latest="MAX(timestamp)",
    )


def _add_verdicts(project: Any, scored_percent: int) -> None:
    """Add a rule's verdicts, thumbs on a tenth of the traces, and reviewers' on a thousandth."""
    from webapp.evals.models import Evaluation
    from webapp.review.models import Draw
    from webapp.traces.models import Label

    rule = project.rules.create(name="quality", rubric_version=project.rubric_versions.get())
    queue = project.queues.create(name="all")
    verdict = "CASE WHEN id %% 11 = 0 THEN 'bad' ELSE 'good' END"
    scored = f"traces_trace WHERE id %% 100 < {scored_percent}"
    reviewed = "traces_trace WHERE id %% 1000 = 0"
    _insert_from(
        Evaluation,
        scored,
        rule=str(rule.pk),
        trace="id",
        length="2",
        timestamp="timestamp",
        model="model",
        verdict=verdict,
    )
    _insert_from(Draw, reviewed, queue=str(queue.pk), trace="id", created_at="timestamp")

    traces_by_source = {
        "judge": scored,
        "user": "traces_trace WHERE id %% 10 = 0",
        "reviewer": reviewed,
    }
    for source, traces in traces_by_source.items():
        _insert_from(
            Label,
            traces,
            project=str(project.pk),
            external_id=f"'{source}-' || id",
            trace="id",
            turn="1",
            verdict=verdict,
            source=f"'{source}'",
        )


def _fill(traces: int, scored_percent: int) -> None:
    from webapp.onboarding.actions import start_project

    project, _ = start_project(name="bench", actor="the benchmark")
    with transaction.atomic():
        _add_traces(project, traces)
        _add_verdicts(project, scored_percent)
    if connection.vendor == "postgresql":
        # Autovacuum would have done this while real traffic came in.
        connection.cursor().execute("VACUUM ANALYZE")


def _server_cpu_seconds() -> float:
    """Return PostgreSQL's CPU time for this connection. SQLite works inside this process."""
    if connection.vendor == "sqlite":
        return 0

    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        [backend_pid] = cursor.fetchone()
    backend = psutil.Process(backend_pid)
    own = backend.cpu_times()
    # A query's parallel workers are children of the server, and have ended by now.
    server = psutil.Process(backend.ppid()).cpu_times()
    return own.user + own.system + server.children_user + server.children_system


def _time_page(client: Any, path: str) -> tuple[float, float]:
    """Load a page, and return its seconds by the clock and on the CPU."""
    server_before = _server_cpu_seconds()
    own_before = time.process_time()
    started = time.perf_counter()
    response = client.get(f"/p/bench/{path}")
    clock_seconds = time.perf_counter() - started
    own_seconds = time.process_time() - own_before
    if b"model-1" not in response.content:
        sys.exit(f"The page shows no traffic, and has the status {response.status_code}.")
    return clock_seconds, own_seconds + _server_cpu_seconds() - server_before


def _time_pages() -> dict[str, dict[str, int]]:
    """Return each page's median milliseconds. The pages take turns, since a machine drifts."""
    from django.test import Client

    from webapp.projects.models import User

    admin, _ = User.objects.get_or_create(username="bench", is_superuser=True)
    client = Client(headers={"Host": "127.0.0.1"})
    client.force_login(admin)

    timings: dict[str, list[tuple[float, float]]] = {name: [] for name in _PAGES}
    for _ in range(_PAGE_LOADS):
        for name, path in _PAGES.items():
            timings[name].append(_time_page(client, path))
    return {
        name: {
            "clock": round(1000 * median(clock for clock, _ in seconds)),
            "cpu": round(1000 * median(cpu for _, cpu in seconds)),
        }
        for name, seconds in timings.items()
    }


def _measure(database: str, traces: int, scored_percent: int) -> Any:
    """Measure in a process of its own, since Django reads its database's address only once."""
    with tempfile.TemporaryDirectory() as home, servers.database_url(database) as url:
        environment = os.environ | embedded_in(home) | {"DATABASE_URL": url}
        command = [sys.executable, "-m", "benchmarks.overview", "--child"]
        command += [f"--traces={traces}", f"--scored-percent={scored_percent}"]
        return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--databases", nargs="+", choices=servers.DATABASES, default=servers.DATABASES
    )
    parser.add_argument("--traces", type=int, default=1_000_000)
    parser.add_argument("--scored-percent", type=int, default=10, help="by an online eval")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.child:
        bootstrap.set_up_django()
        bootstrap.migrate()
        _fill(options.traces, options.scored_percent)
        print(json.dumps(_time_pages()))
        return

    results = {
        database: _measure(database, options.traces, options.scored_percent)
        for database in options.databases
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
