"""`tracewheel import` and `tracewheel export`."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

import click
from django.db import OperationalError

from learning.errors import UserError
from webapp.core import bootstrap

if TYPE_CHECKING:
    from learning.formats.reader import ReadOptions
    from webapp.projects.models import Project

_SECONDS_BETWEEN_REPORTS = 2


def _project(name: str) -> "Project":
    bootstrap.prepare()
    from webapp.projects.models import Project

    if project := Project.objects.filter(name=name).first():
        return project
    raise UserError(f"There is no project {name}: run `tracewheel project create {name}`.")


@click.command("import")
@click.argument("file", type=Path)
@click.option("--project", "name", required=True)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="MEANING=HEADER",
    help="What a column holds, such as input=Question, output=Answer or verdict=Grade.",
)
@click.option("--encoding", default="", help="Default: Unicode, or else Windows-1252.")
@click.option(
    "--label-source",
    type=click.Choice(["reviewer", "user", "judge", "simulated"]),
    default="reviewer",
    show_default=True,
    help="Whose verdicts a table holds.",
)
@click.option("--preview", is_flag=True, help="Print the first records as read, and store nothing.")
def import_(
    file: Path, name: str, columns: tuple[str, ...], encoding: str, label_source: str, preview: bool
) -> None:
    """Import traces from a file in any known format."""
    project = _project(name)
    from learning.formats.column_meanings import AmbiguousColumns
    from learning.formats.reader import ReadOptions

    options = ReadOptions(_headers_by_meaning(columns), encoding, label_source)
    try:
        is_whole = _preview(file, options) if preview else _import(project, file, options)
    except AmbiguousColumns as error:
        raise UserError(
            f"Cannot import {file}. {error} Choose with --column, such as --column input=HEADER."
        ) from error
    except UserError as error:
        raise UserError(f"Cannot import {file}. {error}") from error
    except OperationalError as error:
        raise UserError(
            f"The database is busy, full or away ({str(error).strip()}). Import the file again: "
            "what was stored is not stored twice."
        ) from error
    sys.exit(0 if is_whole else 1)


def _headers_by_meaning(columns: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for column in columns:
        if "=" not in column:
            raise UserError(f"Write --column {column} as MEANING=HEADER, such as input=Question.")
        meaning, _, header = column.partition("=")
        headers[meaning] = header
    return headers


def _import(project: "Project", file: Path, options: "ReadOptions") -> bool:
    """Import the file while reporting progress, and say whether no record was refused."""
    from webapp.traces.importing import GUESSED_ENCODING, import_file
    from webapp.traces.receipts import NO_CONTENT_ADVICE, describe_counts

    reported_at = time.monotonic()
    for progress in import_file(project=project, path=file, options=options, via=file.name):
        for refused in progress.refused:
            click.echo(refused, err=True)
        if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
            reported_at = time.monotonic()
            size = file.stat().st_size
            share = f"{progress.bytes_read / size:.0%}: " if size else ""
            click.echo(share + describe_counts(progress.counts), err=True)
    if progress.guessed_encoding:
        click.echo(f"{GUESSED_ENCODING} --encoding names another.", err=True)
    if progress.counts["waiting"]:
        click.echo(NO_CONTENT_ADVICE, err=True)
    click.echo(describe_counts(progress.counts))
    return not progress.counts["refused"]


def _preview(file: Path, options: "ReadOptions") -> bool:
    """Print the first records as they are read, and say whether none would be refused."""
    from learning.formats.entries import RefusedEntry, TraceEntry
    from webapp.traces.importing import preview
    from webapp.traces.receipts import position_of

    previewed = preview(file, options)
    if previewed.problem or not previewed.reader:
        raise UserError(previewed.problem)
    click.echo(f"Format: {previewed.reader.format}", err=True)
    if previewed.reader.columns:
        for meaning, header in previewed.reader.columns.chosen.items():
            click.echo(f"--column {meaning}={header}", err=True)
    for entry in previewed.entries:
        if isinstance(entry, TraceEntry):
            click.echo(entry.record.model_dump_json(exclude_defaults=True))
        elif isinstance(entry, RefusedEntry):
            click.echo(f"{position_of(entry)} would be refused. {entry.error}", err=True)
    return not any(isinstance(entry, RefusedEntry) for entry in previewed.entries)


@click.command()
@click.option("--project", "name", required=True)
@click.option(
    "--format",
    "form",
    type=click.Choice(["tracewheel", "openai", "preferences", "csv", "raw"]),
    default="tracewheel",
    show_default=True,
)
@click.option(
    "--filter", "query", default="", help="As in the dashboard's address: 'label=bad&tag=billing'."
)
def export(name: str, form: str, query: str) -> None:
    """Print traces with their labels, one a line."""
    project = _project(name)
    from webapp.traces import export as exporting
    from webapp.traces.filters import TraceFilter, read_filter
    from webapp.traces.search import require_saved_list

    # The dashboard's whole address is taken as well as its query string.
    query_string = query.partition("/?")[2] or query.lstrip("?")
    parameters = parse_qs(query_string, keep_blank_values=True)
    if unknown := parameters.keys() - {*TraceFilter.model_fields, "cursor"}:
        known = ", ".join(TraceFilter.model_fields)
        raise UserError(f"A filter has {known}, but not {', '.join(sorted(unknown))}.")
    trace_filter = read_filter(parameters)
    require_saved_list(project, trace_filter)
    try:
        for line in exporting.export(project, trace_filter, exporting.FORMATS[form]):
            sys.stdout.buffer.write(line.encode())
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `| head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
