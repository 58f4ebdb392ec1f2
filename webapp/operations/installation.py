"""Refuses a process that does not share the installation's secret key and files.

The database has the installation's id, and the store has a marker that is named by it. So the files
may move to any path or bucket, and an empty folder or another installation's is told apart. The
marker holds the time of the latest sweep, by which a copy is told from the store that is in use.
"""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac

from learning.errors import UserError
from webapp.core.configuration import read_configuration
from webapp.core.storage.base import Store
from webapp.core.storage.errors import DamagedFile, StoreMisconfigured, StoreUnavailable
from webapp.core.storage.files import bucket, store
from webapp.core.storage.local import FolderStore
from webapp.core.storage.names import ADAPTERS, MARKERS, RUNS, UPLOADS
from webapp.deployments.models import Adapter
from webapp.operations.models import Installation

logger = logging.getLogger(__name__)

# With no sweep for this long, nothing runs, and an older copy of the files is a restore.
_IN_USE_FOR = timedelta(seconds=90)
# Two sweeps that overlap can write their times in either order.
_ALLOWED_LAG = timedelta(seconds=15)
_IF_LOST = "If they are lost for good, run `tracewheel adopt files`."
_MOVE_FIRST = "Stop every process, and run `tracewheel move-files` where the data folder is."


def key_fingerprint(secret_key: str) -> str:
    """Return what shows that two secret keys are equal. The salt is part of a backup's format."""
    return salted_hmac("backup", "", secret_key, algorithm="sha256").hexdigest()


def current_installation() -> Installation:
    """Return the one row. The first process to ask makes it, with its own secret key."""
    defaults = {"key_fingerprint": key_fingerprint(settings.SECRET_KEY)}
    return Installation.objects.get_or_create(pk=1, defaults=defaults)[0]


def recorded_installation() -> Installation | None:
    """Return the row, unless no process has marked a store yet."""
    return Installation.objects.exclude(marked_at=None).first()


def check_installation() -> None:
    """Raise `UserError` with the cause and the remedy, unless this process may join the others.

    A store that is away refuses nobody who is set up like the others, since the gateway must start.
    """
    _check_key_will_last()
    try:
        _claim_if_first()
        check_files(current_installation())
    except StoreMisconfigured:
        raise
    except StoreUnavailable as error:
        installation = current_installation()
        if installation.marked_at and installation.storage_url != settings.STORAGE_URL:
            raise
        logger.warning("%s Starting without it.", error)
    check_secret_key()


def check_secret_key() -> None:
    installation = Installation.objects.first()
    if installation is None or installation.key_fingerprint == key_fingerprint(settings.SECRET_KEY):
        return
    source = str(settings.HOME / "secret-key")
    if read_configuration().secret_key:
        source = "TRACEWHEEL_SECRET_KEY"
    raise UserError(
        f"The secret key in {source} is not this database's. Set TRACEWHEEL_SECRET_KEY as the "
        "other processes have it. If they never had it set, it is in their data folder's "
        "secret-key file. To change the key on purpose, run `tracewheel adopt secret-key`."
    )


def check_files(installation: Installation) -> None:
    """Check that this process has the installation's files, and follow them if they have moved."""
    if installation.storage_url and not settings.STORAGE_URL:
        raise UserError(
            f"This installation's files are in {installation.storage_url}: set "
            f"TRACEWHEEL_STORAGE_URL to that. {_IF_LOST}"
        )
    if settings.STORAGE_URL and not installation.storage_url:
        raise UserError(f"This installation's files are in a data folder. {_MOVE_FIRST}")
    if settings.STORAGE_URL and has_marker(FolderStore(), installation) and _has_customer_files():
        raise UserError(f"A move has left files in {settings.HOME}. {_MOVE_FIRST}")

    for place in _shared_places():
        _check_marker(place, installation)
    if installation.storage_url != settings.STORAGE_URL:
        Installation.objects.update(storage_url=settings.STORAGE_URL)


def check_bucket_is_free() -> None:
    """Refuse another installation's prefix, whose runs and uploads our sweeps would delete."""
    if remote := bucket():
        # The markers come first, since a process that starts meanwhile makes its row before one.
        markers = remote.walk(MARKERS)
        installation = Installation.objects.first()
        own_marker = _marker(installation) if installation else ""
        if any(file.name != own_marker for file in markers):
            raise bucket_is_taken(remote)


def bucket_is_taken(remote: Store) -> UserError:
    return UserError(
        f"{remote.address()} holds another installation's files. Check DATABASE_URL, or give "
        "TRACEWHEEL_STORAGE_URL a new prefix."
    )


def has_marker(place: Store, installation: Installation) -> bool:
    # A listing also tells an absent bucket from an absent file.
    return any(file.name == _marker(installation) for file in place.walk(MARKERS))


def adopt_secret_key(secret_key: str) -> None:
    current_installation()
    Installation.objects.update(key_fingerprint=key_fingerprint(secret_key))


def adopt_files() -> None:
    """Make this process's store the installation's."""
    installation = current_installation()
    check_bucket_is_free()
    _mark(installation, [store(), *_shared_places()])


def adopt_folder() -> None:
    """Make the data folder the installation's store, as it is until a move has ended."""
    now = timezone.now()
    FolderStore().write(_marker(current_installation()), now.isoformat().encode())
    Installation.objects.update(marked_at=now, storage_url="")


def note_in_use() -> None:
    """Write the time into the markers, and then into the database."""
    _claim_if_first()
    installation = current_installation()
    places = _shared_places()
    if not places or installation.storage_url != settings.STORAGE_URL:
        return
    if all(has_marker(place, installation) for place in places):
        # A full disk has its own warning.
        with suppress(OSError):
            _mark(installation, places)


def _claim_if_first() -> None:
    """Make this process's store the installation's, if it has none yet."""
    if recorded_installation():
        return
    # These come before the row, so that a process that is refused does not leave its key there.
    check_bucket_is_free()
    _check_has_earlier_files()

    current_installation()
    with transaction.atomic():
        # Of two processes that start at once with different folders, the second is refused.
        installation = Installation.objects.select_for_update().get()
        if installation.marked_at is None:
            check_secret_key()
            _mark(installation, [store(), *_shared_places()])


def _check_has_earlier_files() -> None:
    """Check the store of a database from a release that wrote no markers."""
    remote = bucket()
    if remote and _has_customer_files():
        raise UserError(f"{settings.HOME} holds files that are not in the store. {_MOVE_FIRST}")
    if not _shared_places():
        return

    names = set(Adapter.objects.values_list("name", flat=True))
    if names and names.isdisjoint(store().listdir(ADAPTERS)[0]):
        remedy = _MOVE_FIRST if remote else "Set TRACEWHEEL_HOME to the folder that has them."
        raise UserError(
            f"{store().address()} has none of this database's adapters. {remedy} {_IF_LOST}"
        )


def _check_key_will_last() -> None:
    """Refuse to rely on a key in a folder that may be empty at the next start."""
    is_disposable = settings.STORAGE_URL and not uses_sqlite() and not _broker_is_in_folder()
    if is_disposable and not read_configuration().secret_key:
        raise UserError(
            "With an object store, no data folder is shared, so set TRACEWHEEL_SECRET_KEY. An "
            "installation that has run without it has its key in its data folder's secret-key file."
        )


def _check_marker(place: Store, installation: Installation) -> None:
    if not has_marker(place, installation):
        problem = "does not hold this database's files"
    elif _is_left_behind(place, installation):
        problem = "is an older copy of the files that the running processes use"
    else:
        return

    if place is bucket():
        remedy = (
            "Set TRACEWHEEL_STORAGE_URL and AWS_ENDPOINT_URL as the other processes have them: "
            f"they use {installation.storage_url}."
        )
    elif settings.STORAGE_URL:
        remedy = "The job queue is kept there: share the folder, or set CELERY_BROKER_URL to Redis."
    else:
        remedy = (
            "Give every process the same TRACEWHEEL_HOME, on a shared disk, or move the files to "
            "an object store."
        )
    raise UserError(f"{place.address()} {problem}. {remedy} {_IF_LOST}")


def _is_left_behind(place: Store, installation: Installation) -> bool:
    marked_at = installation.marked_at
    if marked_at is None or timezone.now() - marked_at > _IN_USE_FOR:
        return False
    try:
        written_at = datetime.fromisoformat(place.read(_marker(installation)).decode())
    except (ValueError, DamagedFile):
        # Its name alone shows whose it is, and the next sweep writes it again.
        return False
    return marked_at - written_at > _ALLOWED_LAG


def _mark(installation: Installation, places: list[Store]) -> None:
    now = timezone.now()
    for place in places:
        place.write(_marker(installation), now.isoformat().encode())
    Installation.objects.update(marked_at=now, storage_url=settings.STORAGE_URL)


def _shared_places() -> list[Store]:
    """Return the stores that every process must have. SQLite is in its folder, and so proves it."""
    remote = bucket()
    places: list[Store] = [remote] if remote else []
    if not uses_sqlite() and (remote is None or _broker_is_in_folder()):
        places.append(FolderStore())
    return places


def _has_customer_files() -> bool:
    folder = FolderStore()
    return bool(folder.walk(RUNS) or folder.walk(UPLOADS))


def uses_sqlite() -> bool:
    return connection.vendor == "sqlite"


def _broker_is_in_folder() -> bool:
    return settings.CELERY_BROKER_URL.startswith("filesystem://")


def _marker(installation: Installation) -> str:
    return f"{MARKERS}/{installation.identity.hex}"
