"""Keeps the latest refused records, so that nobody has to read a log to find them."""

from collections.abc import Iterable
from typing import Any

from django.db import transaction

from learning.formats.entries import Entry, RawRecord
from learning.types.json_values import storable_text
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.models import RefusedRecord
from webapp.traces.receipts import RecordResult, position_of

MAX_REFUSED_RECORDS = 1000
_MAX_RAW_BYTES = 1 << 20
_MAX_VIA_LENGTH = 300
_MAX_ERROR_LENGTH = 2000


def log_refusals(project: Project, via: str, results: Iterable[tuple[Entry, RecordResult]]) -> None:
    """Keep those of a batch's entries that were refused."""
    rows = []
    for entry, result in results:
        if result.status != "refused":
            continue
        row = _refusal_row(
            project,
            via=via,
            error=result.error,
            position=position_of(entry),
            raw=getattr(entry, "raw", None),
        )
        rows.append(row)
    if rows:
        _insert_and_prune(project, rows)


@transaction.atomic
def log_refused_request(*, project: Project, via: str, error: str) -> None:
    """Keep the reason why a whole request was refused."""
    row = _refusal_row(project, via=via, error=project.masker.text(error))
    _insert_and_prune(project, [row])


def _refusal_row(
    project: Project,
    *,
    via: str,
    error: str,
    position: str = "",
    raw: RawRecord | None = None,
) -> dict[str, Any]:
    if raw and not 0 < len(raw.data) <= _MAX_RAW_BYTES:
        raw = None
    return RefusedRecord.pack(raw) | {
        "project_id": project.pk,
        "via": storable_text(via)[:_MAX_VIA_LENGTH],
        "position": position,
        "error": storable_text(error)[:_MAX_ERROR_LENGTH],
    }


def _insert_and_prune(project: Project, rows: list[dict[str, Any]]) -> None:
    database.insert(RefusedRecord, rows)
    newest_first = project.refused.order_by("-pk").values_list("pk", flat=True)
    newest_surplus_pk = newest_first[MAX_REFUSED_RECORDS:].first()
    if newest_surplus_pk is not None:
        surplus = project.refused.filter(pk__lte=newest_surplus_pk)
        # Another writer may be deleting some of them, and is not waited for.
        free_pks = surplus.select_for_update(skip_locked=True).values_list("pk", flat=True)
        project.refused.filter(pk__in=list(free_pks)).delete()
