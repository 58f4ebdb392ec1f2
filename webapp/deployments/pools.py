"""Describes replicas to the trainer's library. It imports torch, so the web process must not."""

from collections.abc import Sequence
from pathlib import Path

from django.conf import settings

from learning.sampling.vllm import ServerPool, ServerReplica
from webapp.deployments.launching import served_tool_template
from webapp.deployments.serving import Target


def pool_of(
    targets: Sequence[Target], model: str, folder: Path, context_length: int | None = None
) -> ServerPool:
    """`folder` is inside the data folder's adapters. A key that cannot be read raises."""
    inside = str(folder.relative_to(settings.HOME / "adapters"))
    replicas = [
        ServerReplica(
            url=target.url,
            api_key=target.api_key,
            served_folder=target.path_of(inside),
            guard_addresses=target.guard_addresses,
            tool_template=served_tool_template(model, target.adapter_folder),
        )
        for target in targets
    ]
    return ServerPool(replicas, folder, context_length)
