"""The periodic work of this app."""

from datetime import timedelta
from pathlib import PurePosixPath

from django.db.models import Q
from django.utils import timezone

from webapp.adapter_imports.models import STAGING_FOLDER, AdapterImport
from webapp.core.jobs import ACTIVE
from webapp.core.periodic import periodic_in_store
from webapp.core.storage.files import store

# Files are stored before their row, and a failed import may be tried again.
_KEPT_FOR = timedelta(hours=1)


@periodic_in_store
def remove_unneeded_adapter_uploads() -> None:
    """Delete the uploads of imports that ended an hour ago, or that never got a row."""
    cutoff = timezone.now() - _KEPT_FOR
    old_files = [file for file in store().walk(STAGING_FOLDER) if file.modified_at < cutoff]
    old_folders = {str(PurePosixPath(file.name).parent) for file in old_files}

    needing = AdapterImport.objects.filter(Q(state__in=ACTIVE) | Q(ended_at__gt=cutoff))
    for folder in old_folders - {job.staged_as for job in needing}:
        store().delete_folder(folder)
