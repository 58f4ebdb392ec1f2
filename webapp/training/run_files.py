"""Keeps a job's checkpoints in a bucket, so that any worker can go on from them.

With no bucket, the trainer works in the stored folder itself, and nothing has to be copied.
"""

from functools import partial
from pathlib import Path

from webapp.core.jobs import Job, JobLost
from webapp.core.storage.errors import DamagedFile
from webapp.core.storage.files import bucket, patiently, store, working_path
from webapp.core.storage.folders import save_folder
from webapp.training.models import Run

_CHECKPOINT_SUFFIX = ".safetensors"


def fetch_checkpoints(stored_as: str) -> Path:
    """Return the working folder for a stored one, with the last whole checkpoint of each stage."""
    folder = working_path(stored_as)
    folder.mkdir(parents=True, exist_ok=True)
    remote = bucket()
    if remote is None:
        return folder

    def download(name: str) -> None:
        with (folder / name).open("w+b") as stream:
            remote.download(f"{stored_as}/{name}", stream)

    _, names = patiently(partial(remote.listdir, stored_as))
    try:
        for name in names:
            if name.endswith(_CHECKPOINT_SUFFIX):
                patiently(partial(download, name))
    except DamagedFile as error:
        raise DamagedFile(f"The checkpoint cannot be resumed from. {error} Start again.") from error
    return folder


def keep_checkpoint(job: Job, file: Path) -> None:
    """Upload a checkpoint from the working folder. The one before stays until this is whole."""
    if bucket() is None:
        return
    name = file.relative_to(working_path("")).as_posix()

    def upload() -> None:
        # A trainer that was given up for dead must not replace its successor's checkpoint.
        if not job.update_if_held():
            raise JobLost
        store().upload(name, file)

    patiently(upload)


def keep_healthy_adapter(run: Run) -> None:
    """Upload the weights from before a suspected hack, from which a web process may restart."""
    folder = working_path(run.healthy_stored_as)
    if bucket() is None or not folder.is_dir():
        return

    def upload() -> None:
        store().delete_folder(run.healthy_stored_as)
        save_folder(run.healthy_stored_as, folder)

    patiently(upload)
