"""The installation's store, and the folders of this machine in which its files are worked on."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from django.conf import settings
from django.core.files.storage import storages

from webapp.core.storage.base import Store
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.scratch import own_scratch

if TYPE_CHECKING:
    from webapp.core.storage.s3 import BucketStore

_T = TypeVar("_T")
_SECONDS_BETWEEN_TRIES = 2


def store() -> Store:
    return cast(Store, storages["default"])


def bucket() -> "BucketStore | None":
    """Return the store if it is a bucket, and None if it is the data folder."""
    return cast("BucketStore", store()) if settings.STORAGE_URL else None


def working_path(name: str) -> Path:
    """Return where this process works on a stored folder, for a library that needs real files.

    In the data folder, that is the stored folder itself. With a bucket it is scratch space, and
    what other processes need must be uploaded from there.
    """
    root = own_scratch() if settings.STORAGE_URL else settings.HOME
    return Path(root, name)


def patiently(work: Callable[[], _T]) -> _T:
    """Do work that can be repeated, and outlast a short outage. A trainer has much to lose."""
    deadline = time.monotonic() + settings.STORE_PATIENCE_SECONDS
    while True:
        try:
            return work()
        except StoreUnavailable:
            if time.monotonic() >= deadline:
                raise
        time.sleep(_SECONDS_BETWEEN_TRIES)
