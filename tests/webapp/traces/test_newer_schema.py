"""A process that is still running while a later release migrates the database."""

import pytest
from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder

from learning.formats.detect import read_json
from tests.webapp.helpers import trace
from webapp.traces.ingest import ingest


def add_constraint():
    """Make this release's inserts fail, as a new column that must be filled does."""
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE traces_stretch RENAME TO earlier_stretch")
        cursor.execute("CREATE TABLE traces_stretch AS SELECT * FROM earlier_stretch")
        cursor.execute("ALTER TABLE traces_stretch DROP COLUMN latest")
        cursor.execute("ALTER TABLE traces_stretch ADD COLUMN latest timestamp CHECK (1 = 0)")


def test_records_are_not_refused_for_a_later_releases_schema(project):
    add_constraint()
    MigrationRecorder(connection).record_applied("traces", "9999_later")
    with pytest.raises(OperationalError, match="later release"):
        ingest(project=project, entries=list(read_json(trace())), via="test")
    assert not project.refused.exists()


def test_with_no_later_migration_the_record_is_refused_and_blocks_nothing(project):
    add_constraint()
    ingest(project=project, entries=list(read_json(trace())), via="test")
    assert "IntegrityError" in project.refused.get().error
