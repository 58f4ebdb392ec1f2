"""Offers an adapter's files for download."""

import tempfile
from zipfile import ZipFile

from django.http import FileResponse

from learning.errors import UserError
from webapp.core.storage.folders import local_folder
from webapp.deployments.models import Adapter


def adapter_download(adapter: Adapter) -> FileResponse:
    """Return the adapter's peft folder as a zip file."""
    with local_folder(adapter.stored_as) as folder:
        if not folder.is_dir():
            raise UserError(f"The files of {adapter.name} are missing from the data folder.")

        archive = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
        with ZipFile(archive, "w") as zipped:
            for file in sorted(folder.iterdir()):
                zipped.write(file, f"{adapter.name}/{file.name}")
    archive.seek(0)
    return FileResponse(archive, as_attachment=True, filename=f"{adapter.name}.zip")
