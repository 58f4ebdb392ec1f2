"""Checks the address of a model server, and the name of its model, as a user has entered them."""

import os
import re
from urllib.parse import urlsplit

from learning.errors import UserError

# Google's ends in /v1beta/openai.
_API_PATH = re.compile(r"/v1(beta)?(/openai)?$")


def clean_url(url: str) -> str:
    """Return an OpenAI-compatible base URL with no trailing slash, or refuse it."""
    url = url.rstrip("/")
    if not _is_api_base(url):
        raise UserError("The upstream must be an http(s) URL that ends in /v1, with no password.")
    return url


def clean_model_and_url(model: str, url: str) -> tuple[str, str]:
    """Return both as they are stored. An empty URL stands for the built-in server."""
    if url.rstrip("/") or not model:
        return model, clean_url(url)
    # The built-in server may run in another working directory.
    if os.path.isdir(model):
        model = os.path.abspath(model)
    return model, ""


def _is_api_base(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False

    if parts.scheme not in ("http", "https") or not parts.hostname:
        return False
    if parts.username or parts.query or parts.fragment:
        return False
    return url.isprintable() and bool(_API_PATH.search(parts.path))
