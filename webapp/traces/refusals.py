"""The latest refused records, kept so that nobody has to read a log."""

from collections.abc import Iterable

from django.db import transaction

from learning.formats.entries import Entry, Raw
from learning.types.json_values import storable_text
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.models import RefusedRecord
from webapp.traces.receipts import RecordResult, position_of

KEPT = 1000
_LARGEST_KEPT = 1 << 20


def log_refusals(project: Project, via: str, results: Iterable[tuple[Entry, RecordResult]]) -> None:
    refused = (
        (position_of(entry), outcome.error, getattr(entry, "raw", None))
        for entry, outcome in results
        if outcome.status == "refused"
    )
    _log(project, via, refused)


@transaction.atomic
def log_refused_request(*, project: Project, via: str, error: str) -> None:
    _log(project, via, [("", project.masker.text(error), None)])


def _log(project: Project, via: str, refused: Iterable[tuple[str, str, Raw | None]]) -> None:
    rows = [
        RefusedRecord.pack(raw if raw and 0 < len(raw.data) <= _LARGEST_KEPT else None)
        | {"project_id": project.pk, "via": storable_text(via)[:300], "position": position}
        | {"error": storable_text(error)[:2000]}
        for position, error, raw in refused
    ]
    if rows:
        database.insert(RefusedRecord, rows)
        newest_first = project.refused.order_by("-pk").values_list("pk", flat=True)
        for too_old in newest_first[KEPT : KEPT + 1]:
            project.refused.filter(pk__lte=too_old).delete()
