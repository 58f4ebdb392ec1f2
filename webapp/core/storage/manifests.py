"""Keeps an adapter's folder in a bucket, which cannot write several files in one step.

The manifest lists the files with their hashes, and is written last. A folder without one is not
whole, and is never read.
"""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ValidationError, field_validator

from webapp.core.storage.base import sha256_of_file
from webapp.core.storage.errors import DamagedFile

if TYPE_CHECKING:
    from webapp.core.storage.s3 import BucketStore

MANIFEST = ".manifest.json"


def stays_inside(name: str) -> bool:
    """Say whether a relative name from a bucket is safe to join to a folder's path."""
    return "\0" not in name and all(part not in ("", ".", "..") for part in name.split("/"))


class Manifest(BaseModel):
    """The files of a folder."""

    sha256: dict[str, str]
    """Each file's hash, by its name within the folder."""

    @field_validator("sha256")
    @classmethod
    def _check_names(cls, hashes: dict[str, str]) -> dict[str, str]:
        if not hashes or not all(map(stays_inside, hashes)):
            raise ValueError("It lists no file, or one outside its folder.")
        return hashes

    @classmethod
    def of(cls, folder: Path) -> Self:
        files = [path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST]
        hashes = {file.relative_to(folder).as_posix(): sha256_of_file(file) for file in files}
        return cls(sha256=hashes)

    def matches(self, folder: Path) -> bool:
        """Say whether a folder of this machine has all these files, undamaged."""
        try:
            return all(
                sha256_of_file(folder / name) == expected for name, expected in self.sha256.items()
            )
        except OSError:
            return False


def upload_folder(bucket: "BucketStore", name: str, folder: Path) -> None:
    """Store a folder of this machine under a name that no whole folder has."""
    manifest = Manifest.of(folder)
    for file in manifest.sha256:
        bucket.upload(f"{name}/{file}", folder / file)
    _write_manifest(bucket, name, manifest)


def write_manifests(bucket: "BucketStore", names: Collection[str]) -> None:
    """Mark as whole each adapter's folder among these files, which have all been stored."""
    folders = [
        name.removesuffix("/adapter_config.json")
        for name in names
        if name.endswith("/adapter_config.json")
    ]
    for folder in folders:
        inside = [name for name in names if name.startswith(f"{folder}/")]
        hashes = {name.removeprefix(f"{folder}/"): bucket.stored_hash(name) for name in inside}
        _write_manifest(bucket, folder, Manifest(sha256=hashes))


def read_manifest(bucket: "BucketStore", name: str) -> Manifest:
    try:
        return Manifest.model_validate_json(bucket.read(f"{name}/{MANIFEST}"))
    except FileNotFoundError as error:
        raise DamagedFile(f"{bucket.address(name)} is missing, or is not whole.") from error
    except ValidationError as error:
        raise DamagedFile(f"The manifest of {bucket.address(name)} is damaged.") from error


def download_folder(
    bucket: "BucketStore", name: str, folder: Path, only: Collection[str] = ()
) -> Manifest:
    """Copy a stored folder, or `only` some of its files, and check each by the manifest."""
    manifest = read_manifest(bucket, name)
    folder.mkdir(parents=True, exist_ok=True)
    for file, sha256 in manifest.sha256.items():
        if only and file not in only:
            continue
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (folder / file).open("w+b") as stream:
                bucket.download(f"{name}/{file}", stream, sha256)
        except FileNotFoundError as error:
            raise DamagedFile(f"{bucket.address(name)} has lost its {file}.") from error
    return manifest


def _write_manifest(bucket: "BucketStore", name: str, manifest: Manifest) -> None:
    bucket.write(f"{name}/{MANIFEST}", manifest.model_dump_json().encode())
