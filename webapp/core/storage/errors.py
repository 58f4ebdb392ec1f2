"""What can go wrong with stored files."""

from learning.errors import UserError
from webapp.core.errors import Unavailable


class StoreUnavailable(Unavailable):
    """The object store cannot be used now. Work that needs it waits, and does not fail."""


class StoreMisconfigured(StoreUnavailable):
    """The credentials or the bucket's name are wrong, so waiting alone will not help."""


class DamagedFile(UserError):
    """A stored file is not what was written, or is missing from a folder that lists it."""
