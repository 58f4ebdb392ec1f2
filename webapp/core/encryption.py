"""Encrypts stored API keys with the installation's secret key."""

import base64

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac

from learning.errors import UserError


def _cipher() -> Fernet:
    # The salt is part of the stored format.
    secret = salted_hmac("judge keys", "", algorithm="sha256").digest()
    return Fernet(base64.urlsafe_b64encode(secret))


def encrypt(key: str) -> str:
    """Return the key as it is stored. An empty key stays empty."""
    if not key:
        return ""
    if not (key.isascii() and key.isprintable()):
        raise UserError("An API key is printable ASCII: copy it again.")
    return _cipher().encrypt(key.encode()).decode()


def decrypt(encrypted: str, whose: str) -> str:
    """Return the key. `whose` names its owner in the error, such as "the judge's"."""
    if not encrypted:
        return ""
    try:
        return _cipher().decrypt(encrypted).decode()
    except InvalidToken as error:
        raise UserError(f"The secret key has changed: enter {whose} key again.") from error
