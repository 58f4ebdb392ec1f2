"""Chooses the store, for Django's settings."""

from typing import Any

from django.conf import global_settings


def storages_for(url: str) -> dict[str, dict[str, Any]]:
    """Return the setting STORAGES, for a bucket's URL or, if that is empty, the data folder."""
    default: dict[str, Any] = {"BACKEND": "webapp.core.storage.local.FolderStore"}
    if url:
        default = {"BACKEND": "webapp.core.storage.s3.BucketStore", "OPTIONS": {"url": url}}
    return global_settings.STORAGES | {"default": default}
