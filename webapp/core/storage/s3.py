"""The store that is a bucket of an S3-compatible server."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from io import BytesIO
from typing import IO, Any

from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    NoCredentialsError,
    ParamValidationError,
    PartialCredentialsError,
    ProfileNotFound,
    ReadTimeoutError,
)
from django.conf import settings
from django.core.files import File
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError
from storages.backends.s3 import S3Storage

from webapp.core.storage.base import Store, StoredFile, sha256_of
from webapp.core.storage.errors import DamagedFile, StoreMisconfigured, StoreUnavailable

# A page may be waiting for a small request, so it gives up soon. Each transfer begins with one.
_SMALL_REQUESTS = Config(
    connect_timeout=3, read_timeout=3, retries={"mode": "standard", "total_max_attempts": 2}
)
_TRANSFERS = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=40,
    # Many servers lack Amazon's newer checksums, and each file has a SHA-256 of its own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# After a timeout, requests fail at once for this long, so that waiting threads do not pile up.
_REST_SECONDS = 5
_HASH_KEY = "sha256"
_WRONG_SETTINGS = (
    NoCredentialsError,
    ParamValidationError,
    PartialCredentialsError,
    ProfileNotFound,
)
_FAILURES = (BotoCoreError, Boto3Error, RetriesExceededError, S3DownloadFailedError)
_CHECK_SETTINGS = "Check TRACEWHEEL_STORAGE_URL and the AWS_ variables."


class BucketStore(Store, S3Storage):  # type: ignore[misc]
    """Keeps each file with its hash, and checks that on reading.

    Any failure of the server raises `StoreUnavailable`. A copy that is opened has no name on disk,
    so not even a killed process leaves a customer's text behind.
    """

    def __init__(self, url: str) -> None:
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        S3Storage.__init__(self, bucket_name=bucket, location=prefix)
        self._url = url
        self._prefix = f"{prefix}/" if prefix else ""
        self._resources: tuple[Any, Any] | None = None
        self._lock = threading.Lock()
        self._resting_until = 0.0

    @property
    def connection(self) -> Any:
        """The resource for small requests. All threads share it, since making one is slow."""
        return self._connect()[0]

    @property
    def bucket(self) -> Any:
        """The bucket, for transfers."""
        return self._connect()[1].Bucket(self.bucket_name)

    def address(self, name: str = "") -> str:
        return f"{self._url}/{name}".removesuffix("/")

    def exists(self, name: str) -> bool:
        with self._explained():
            return bool(super().exists(name))

    def listdir(self, path: str) -> tuple[list[str], list[str]]:
        with self._explained():
            return super().listdir(path)

    def delete(self, name: str) -> None:
        try:
            self._request("delete_object", Key=self._prefix + name)
        except FileNotFoundError:
            return

    def walk(self, folder: str) -> list[StoredFile]:
        return sorted(
            StoredFile(
                entry["Key"].removeprefix(self._prefix), entry["Size"], entry["LastModified"]
            )
            for entry in self._list("list_objects_v2", "Contents", folder)
            # Some consoles make an object for each folder.
            if not entry["Key"].endswith("/")
        )

    def delete_folder(self, folder: str) -> None:
        for file in self.walk(folder):
            self.delete(file.name)
        self.abort_unfinished_uploads(folder)

    def abort_unfinished_uploads(self, folder: str, *, before: datetime | None = None) -> None:
        """Delete the parts of large files whose writer was killed. No listing shows those."""
        for upload in self._list("list_multipart_uploads", "Uploads", folder):
            if before and upload["Initiated"] >= before:
                continue
            try:
                self._request(
                    "abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"]
                )
            except FileNotFoundError:
                continue

    def keeps_deleted_files(self) -> bool:
        """Say whether the bucket has versioning on."""
        return bool(self._request("get_bucket_versioning").get("Status") == "Enabled")

    def stored_hash(self, name: str) -> str:
        """Return the hash that a file was written with. It is empty if another tool wrote it."""
        metadata = self._request("head_object", Key=self._prefix + name)["Metadata"]
        # Servers differ in the case of its key.
        hashes = [value for key, value in metadata.items() if key.lower() == _HASH_KEY]
        return str(hashes[0]) if hashes else ""

    def download(self, name: str, stream: IO[bytes], sha256: str = "") -> None:
        """Copy a file into an empty stream, and check it by `sha256` or else by its stored hash."""
        # The file may be replaced between the two requests, so one mismatch proves no damage.
        for _ in range(2):
            stored_hash = self.stored_hash(name)
            expected = sha256 or stored_hash
            with self._explained():
                self.bucket.download_fileobj(self._prefix + name, stream)
            actual = sha256_of(stream)
            if actual == expected or not expected:
                return
            stream.truncate()
        raise DamagedFile(
            f"{self.address(name)} is damaged: its hash is not the one that it was stored with."
        )

    def read(self, name: str) -> bytes:
        stream = BytesIO()
        self.download(name, stream)
        return stream.getvalue()

    def write(self, name: str, content: bytes) -> None:
        self.save(name, File(BytesIO(content)))

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile(dir=settings.HOME) as stream:
            yield stream
            self.save(name, File(stream))

    def _open(self, name: str, mode: str = "rb") -> "File[bytes]":
        with tempfile.TemporaryFile(dir=settings.HOME) as copy:
            self.download(name, copy)
            copy.flush()
            reader = os.fdopen(os.dup(copy.fileno()), "rb")
        reader.seek(0)
        return File(reader, name)

    def _save(self, name: str, content: "File[Any]") -> str:
        # This finds out soon that the server is away, which the transfer would not.
        self.exists(name)
        with self._explained():
            return str(super()._save(name, content))

    def _get_write_parameters(self, name: str, content: IO[bytes]) -> dict[str, Any]:
        return {"Metadata": {_HASH_KEY: sha256_of(content)}}

    def _connect(self) -> tuple[Any, Any]:
        with self._lock:
            if self._resources is None:
                try:
                    session = self._create_session()
                    for_small_requests = session.resource("s3", config=_SMALL_REQUESTS)
                    self._resources = for_small_requests, session.resource("s3", config=_TRANSFERS)
                except ValueError as error:
                    raise self._misconfigured(str(error)) from error
            return self._resources

    def _request(self, operation: str, **arguments: str) -> Any:
        with self._explained():
            send = getattr(self.connection.meta.client, operation)
            return send(Bucket=self.bucket_name, **arguments)

    def _list(self, operation: str, field: str, folder: str) -> list[dict[str, Any]]:
        with self._explained():
            paginator = self.connection.meta.client.get_paginator(operation)
            pages = paginator.paginate(Bucket=self.bucket_name, Prefix=f"{self._prefix}{folder}/")
            return [entry for page in pages for entry in page.get(field, [])]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn boto3's errors into `FileNotFoundError` or `StoreUnavailable`."""
        if time.monotonic() < self._resting_until:
            raise self._away("it timed out")
        try:
            yield
        except ClientError as error:
            raise self._refusal(error) from error
        except _WRONG_SETTINGS as error:
            raise self._misconfigured(str(error).splitlines()[0]) from error
        except (ConnectTimeoutError, ReadTimeoutError) as error:
            self._resting_until = time.monotonic() + _REST_SECONDS
            raise self._away("it timed out") from error
        except _FAILURES as error:
            raise self._away(type(error).__name__) from error

    def _refusal(self, error: ClientError) -> Exception:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        details = error.response.get("Error", {})
        answer = f"it answered {status}: {details.get('Message') or details.get('Code')}"
        if status == 404 and details.get("Code") != "NoSuchBucket":
            return FileNotFoundError(answer)
        # 412 means that a file was replaced while it was being read.
        if status >= 500 or status in (408, 409, 412, 429):
            return self._away(answer)
        return self._misconfigured(answer)

    def _away(self, cause: str) -> StoreUnavailable:
        return StoreUnavailable(f"The object store {self._url} is away ({cause.rstrip('.')}).")

    def _misconfigured(self, cause: str) -> StoreMisconfigured:
        return StoreMisconfigured(
            f"The object store {self._url} cannot be used ({cause.rstrip('.')}). {_CHECK_SETTINGS}"
        )
