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
    from webapp.operations.installation import check_secret_key
    from webapp.projects.models import Project

    # Pseudonyms depend on the key.
    check_secret_key()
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
@click.option("--encoding", default="", help="Such as utf-8 or cp1251. Default: it is detected.")
@click.option(
    "--date-order",
    type=click.Choice(["day-first", "month-first"]),
    help="How to read 01/02/2026. Default: as the column's other dates show.",
)
@click.option("--sheet", default="", help="A workbook's sheet. Default: the first with a table.")
@click.option(
    "--label-source",
    type=click.Choice(["reviewer", "user", "judge", "simulated"]),
    default="reviewer",
    show_default=True,
    help="Whose verdicts a table holds.",
)
@click.option("--preview", is_flag=True, help="Print the first records as read, and store nothing.")
def import_(
    file: Path,
    name: str,
    columns: tuple[str, ...],
    encoding: str,
    date_order: str | None,
    sheet: str,
    label_source: str,
    preview: bool,
) -> None:
    """Import traces from a file in any known format."""
    project = _project(name)
    from learning.formats.column_meanings import AmbiguousColumns
    from learning.formats.reader import ReadOptions

    options = ReadOptions(
        columns=_headers_by_meaning(columns),
        encoding=encoding,
        label_source=label_source,
        date_order=date_order or "",
        sheet=sheet,
    )
    try:
        is_whole = _preview(file, options) if preview else _import(project, file, options)
    except AmbiguousColumns as error:
        advice = "" if "--column" in str(error) else " Choose with --column MEANING=HEADER."
        raise UserError(f"Cannot import {file}. {error}{advice}") from error
    except UserError as error:
        raise UserError(f"Cannot import {file}. {error}") from error
    except OperationalError as error:
        raise UserError(
            f"The database is busy, full or away ({str(error).strip()}). Import the file again: "
            "what was stored is not stored twice."
        ) from error
    sys.exit(0 if is_whole else 1)


def _headers_by_meaning(columns: tuple[str, ...]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for column in columns:
        if "=" not in column:
            raise UserError(f"Write --column {column} as MEANING=HEADER, such as input=Question.")
        meaning, _, header = column.partition("=")
        if headers.setdefault(meaning, header) != header:
            raise UserError(f"Only one column can be the {meaning}.")
    return headers


def _import(project: "Project", file: Path, options: "ReadOptions") -> bool:
    """Import the file while reporting progress, and say whether no record was refused."""
    from webapp.traces.importing import ImportProgress, RefusalReport, import_file
    from webapp.traces.receipts import NO_CONTENT_ADVICE, describe_counts

    progress = ImportProgress()
    refusals = RefusalReport()
    reported_at = time.monotonic()
    try:
        batches = import_file(
            project=project, path=file, options=options, via=file.name, resume=progress
        )
        for _ in batches:
            _report(refusals.add(progress))
            if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
                reported_at = time.monotonic()
                size = file.stat().st_size
                share = f"{progress.bytes_read / size:.0%}: " if size else ""
                _report([share + describe_counts(progress.all_counts)])
    finally:
        # An import that is interrupted also says what it has stored.
        if progress.entries:
            _report(refusals.finish() + progress.notices)
            if progress.counts["waiting"]:
                _report([NO_CONTENT_ADVICE])
            click.echo(describe_counts(progress.all_counts))
    return not progress.counts["refused"]


def _report(lines: list[str]) -> None:
    for line in lines:
        click.echo(line, err=True)


def _preview(file: Path, options: "ReadOptions") -> bool:
    """Print the first records as they are read, and say whether none would be refused."""
    from learning.formats.entries import RefusedEntry, TraceEntry
    from webapp.traces.importing import notices_about, preview
    from webapp.traces.receipts import position_of

    previewed = preview(file, options)
    if previewed.problem or not previewed.reader:
        raise UserError(previewed.problem)
    click.echo(f"Format: {previewed.reader.format}", err=True)
    _report(notices_about(previewed.reader, options))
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
    tally = exporting.ExportTally()
    try:
        for line in exporting.export(project, trace_filter, exporting.FORMATS[form], tally):
            sys.stdout.buffer.write(line.encode())
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `| head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    if tally.left_out:
        reasons = [f"{count:,}: {reason}" for reason, count in tally.left_out.most_common()]
        _report([tally.summary, *reasons])
