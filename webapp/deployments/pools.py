"""Describes replicas to the trainer's library. It imports torch, so the web process must not."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from learning.sampling.vllm import ServerPool, ServerReplica
from webapp.core.storage.files import working_path
from webapp.core.storage.names import ADAPTERS
from webapp.deployments.delivery import arrival_seconds, delivering
from webapp.deployments.launching import served_tool_template
from webapp.deployments.targets import Target


def pool_of(
    targets: Sequence[Target], model: str, folder: Path, context_length: int | None = None
) -> ServerPool:
    """Return the pool of these replicas. A key that cannot be decrypted raises `InferenceError`.

    `folder` is where the job publishes its adapters, inside its working path for `adapters/`.
    """
    relative_folder = str(folder.relative_to(working_path(ADAPTERS)))
    replicas = [
        ServerReplica(
            url=target.url,
            api_key=target.api_key,
            served_folder=target.path_of(relative_folder),
            guard_addresses=target.guard_addresses,
            tool_template=served_tool_template(model, target.adapter_folder),
            arrival_seconds=arrival_seconds(),
        )
        for target in targets
    ]
    return ServerPool(replicas, folder, context_length, partial(delivering, model))
