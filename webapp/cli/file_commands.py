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

    if found := Project.objects.filter(name=name).first():
        return found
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
    from learning.formats.columns import AmbiguousColumns
    from learning.formats.reader import ReadOptions

    if wrong := [column for column in columns if "=" not in column]:
        raise UserError(f"Write --column {wrong[0]} as MEANING=HEADER, such as input=Question.")
    chosen = {
        meaning: header for meaning, _, header in (column.partition("=") for column in columns)
    }
    options = ReadOptions(chosen, encoding, label_source)
    try:
        whole = _preview(file, options) if preview else _import(project, file, options)
    except UserError as error:
        hint = " Choose with --column, such as --column input=HEADER."
        hint = hint if isinstance(error, AmbiguousColumns) else ""
        raise UserError(f"Cannot import {file}. {error}{hint}") from error
    except OperationalError as error:
        raise UserError(
            f"The database is busy, full or away ({str(error).strip()}). Import the file again: "
            "what was stored is not stored twice."
        ) from error
    sys.exit(0 if whole else 1)


def _import(project: "Project", file: Path, options: "ReadOptions") -> bool:
    from webapp.traces.importing import GUESSED_ENCODING, import_file
    from webapp.traces.receipts import NO_CONTENT, summary

    bootstrap.tune_garbage_collector()
    reported = time.monotonic()
    for progress in import_file(project=project, path=file, options=options, via=file.name):
        for refused in progress.refused:
            click.echo(refused, err=True)
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            size = file.stat().st_size
            share = f"{progress.bytes_read / size:.0%}: " if size else ""
            click.echo(share + summary(progress.counts), err=True)
    if progress.guessed_encoding:
        click.echo(f"{GUESSED_ENCODING} --encoding names another.", err=True)
    if progress.counts["waiting"]:
        click.echo(NO_CONTENT, err=True)
    click.echo(summary(progress.counts))
    return not progress.counts["refused"]


def _preview(file: Path, options: "ReadOptions") -> bool:
    from learning.formats.entries import Found, Refused
    from webapp.traces.importing import preview
    from webapp.traces.receipts import position_of

    seen = preview(file, options)
    if seen.problem or not seen.reader:
        raise UserError(seen.problem)
    click.echo(f"Format: {seen.reader.format}", err=True)
    for meaning, header in seen.reader.columns.chosen.items() if seen.reader.columns else ():
        click.echo(f"--column {meaning}={header}", err=True)
    for entry in seen.entries:
        if isinstance(entry, Found):
            click.echo(entry.record.model_dump_json(exclude_defaults=True))
        elif isinstance(entry, Refused):
            click.echo(f"{position_of(entry)} would be refused. {entry.error}", err=True)
    return not any(isinstance(entry, Refused) for entry in seen.entries)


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

    parameters = parse_qs(query.partition("/?")[2] or query.lstrip("?"), keep_blank_values=True)
    if unknown := parameters.keys() - {*TraceFilter.model_fields, "cursor"}:
        known = ", ".join(TraceFilter.model_fields)
        raise UserError(f"A filter has {known}, but not {', '.join(sorted(unknown))}.")
    wanted = read_filter(parameters)
    require_saved_list(project, wanted)
    try:
        for line in exporting.export(project, wanted, exporting.FORMATS[form]):
            sys.stdout.buffer.write(line.encode())
        sys.stdout.flush()
    except BrokenPipeError:
        # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
