"""Lets a model server that runs as another user read adapters, whatever the umask."""

import stat
from pathlib import Path

_READ = stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH
_ENTER = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH


def make_readable_folder(folder: Path) -> None:
    """Make the folder and any missing parents, so that every user can read them."""
    if not folder.is_dir():
        make_readable_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        make_readable(folder)


def make_tree_readable(folder: Path) -> None:
    """Let every user read a folder and all that is in it.

    safetensors writes its files for their owner alone, even under the usual umask.
    """
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            make_readable(path)


def make_readable(path: Path) -> None:
    """Let every user read a file, or list and enter a folder."""
    mode = path.stat().st_mode
    wanted = _READ
    if stat.S_ISDIR(mode):
        wanted |= _ENTER
    if mode & wanted != wanted:
        path.chmod(stat.S_IMODE(mode) | wanted)
