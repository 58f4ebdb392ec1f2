"""Loads transformers objects, with one plain sentence when that fails."""

from contextlib import suppress
from typing import Any

from transformers.utils import logging

from learning.errors import UserError


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """Call `loader.from_pretrained`, and download only what is not in the cache."""
    logging.disable_progress_bar()
    # The cached copy comes first: a newer upload must not change the base under its adapters.
    with suppress(OSError, ValueError):
        return loader.from_pretrained(
            name, local_files_only=True, trust_remote_code=False, **options
        )

    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well.
        cause = _first_sentence(str(error))
        raise UserError(
            f"Could not download or read the model {name} ({cause}): check its name and your "
            "connection, or give the path of a local folder."
        ) from error


def _first_sentence(text: str) -> str:
    first_line, _, _ = text.strip().partition("\n")
    sentence, _, _ = first_line.partition(". ")
    return sentence.rstrip(".")
