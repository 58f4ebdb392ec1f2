"""Imports a file in Tracewheel's own form."""

import gzip
import itertools
import zlib
from pathlib import Path

from learning.errors import UserError
from learning.formats.json_records import split_records
from webapp.projects.models import Project
from webapp.traces.ingest import Receipt, ingest

_BATCH = 200


def import_file(*, project: Project, path: Path) -> Receipt:
    try:
        body = path.read_bytes()
        records = split_records(gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    total = Receipt()
    # In batches, so that live traffic never waits long for the project's lock.
    for start in itertools.count(step=_BATCH):
        if not (batch := list(itertools.islice(records, _BATCH))):
            break
        receipt = ingest(project=project, records=batch, trusted=True, start=start)
        total.accepted += receipt.accepted
        total.duplicates += receipt.duplicates
        total.rejected += receipt.rejected
    if not (total.accepted or total.duplicates or total.rejected):
        raise UserError(f"{path} holds no records.")
    return total
