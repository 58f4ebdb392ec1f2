"""Says how to reach a replica, in a form that needs no database."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from learning.clients.inference import DEFAULT_TIMEOUT_SECONDS, InferenceClient, InferenceError
from learning.errors import UserError
from webapp.core.encryption import decrypt
from webapp.deployments.models import BuiltinServer, Replica, served_folder

_T = TypeVar("_T")


class Target(BaseModel):
    """One replica's address. It holds no key in the clear, since the gateway keeps it on disk."""

    # The aliases are the keys in routing.json, which an earlier release may have written.
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    url: str
    key_variable: str
    encrypted_key: Annotated[str, Field(alias="sealed_key")]
    adapter_folder: str
    """Where the replica sees the store's `adapters/`, or its copy of that."""
    built_in: bool
    guard_addresses: Annotated[bool, Field(alias="guarded")] = True

    @classmethod
    def of(cls, replica: Replica, model: str) -> Self:
        """Return a replica's target. The built-in replica has another address for each model."""
        built_in = not replica.url
        return cls(
            url=_built_in_url(model) if built_in else replica.url,
            key_variable=replica.key_variable,
            encrypted_key=replica.encrypted_key,
            adapter_folder=replica.adapter_folder or served_folder(built_in=built_in),
            built_in=built_in,
            guard_addresses=not (built_in or replica.trusted),
        )

    @cached_property
    def api_key(self) -> str:
        """The stored key, or else the one in the replica's environment variable."""
        try:
            stored_key = decrypt(self.encrypted_key, "the server's")
        except UserError as error:
            raise InferenceError(str(error)) from error
        return stored_key or os.environ.get(self.key_variable, "")

    def path_of(self, adapter: str) -> str:
        """Return the path at which the replica sees an adapter."""
        return f"{self.adapter_folder}/{adapter}"

    def client(self, seconds: float = DEFAULT_TIMEOUT_SECONDS) -> InferenceClient:
        return InferenceClient(
            self.url,
            api_key=self.api_key,
            seconds=seconds,
            guard_addresses=self.guard_addresses,
        )

    def run(
        self,
        work: Callable[[InferenceClient], Awaitable[_T]],
        seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> _T:
        """Do asynchronous work with a client of this replica, from synchronous code."""

        async def with_client() -> _T:
            async with self.client(seconds) as client:
                return await work(client)

        return asyncio.run(with_client())


def _built_in_url(model: str) -> str:
    server = BuiltinServer.objects.filter(model=model).first()
    if server is None:
        raise InferenceError(
            f"No built-in server has {model} loaded yet: see what `tracewheel up` printed.",
            status=503,
        )
    return server.url
