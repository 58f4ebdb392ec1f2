"""Finds a model's files on this machine. It needs no torch."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache


def model_file(model: str, filename: str) -> Path | None:
    """Return the path of one of a model's files, if it is here. Nothing is downloaded.

    `model` is a folder, or a name in Hugging Face's cache.
    """
    if Path(model).is_dir():
        path = Path(model, filename)
        return path if path.is_file() else None

    cached = try_to_load_from_cache(model, filename)
    return Path(cached) if isinstance(cached, str) else None
