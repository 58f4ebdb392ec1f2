"""The command that starts vLLM for a deployment, and the chat template that it may need."""

import hashlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from learning.clients.vllm.parsers import parsers_for
from learning.clients.vllm.serve_command import listens_on_every_interface, serve_command
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.core.storage.names import ADAPTERS
from webapp.deployments.models import Endpoint, served_folder

_MAX_READABLE_NAME_LENGTH = 60


@dataclass(frozen=True)
class Launch:
    """The command that starts vLLM for a model, and what its user must be told beside it."""

    model: str
    command: str
    listens_on_every_interface: bool
    knows_tool_parser: bool
    lacks_tool_template: bool
    """The model needs our template for tools, and it has not been written yet."""

    @property
    def template_command(self) -> str:
        """The command that writes the template for tools."""
        return shlex.join(["tracewheel", "vllm-command", self.model])


def launch_for(model: str, endpoint: Endpoint | None = None, rank: int = 1) -> Launch:
    """Return the command for a model, which admits adapters of at least this rank.

    With an `endpoint`, the command is for its first replica, and admits all its adapters.
    """
    url = settings.UPSTREAM
    adapter_folder = ""
    if endpoint:
        rank = max(rank, _highest_rank(endpoint, model))
        if replica := endpoint.replicas.exclude(url="").first():
            url = replica.url
            adapter_folder = replica.adapter_folder

    parsers = parsers_for(model)
    try:
        template = served_tool_template(model, adapter_folder)
    except StoreUnavailable:
        # A page still shows the command, with the template wherever the model is known to need it.
        path = f"{adapter_folder or served_folder()}/{_tool_template_name(model)}"
        template = path if parsers.needs_tool_template else ""
    return Launch(
        model=model,
        command=serve_command(model, url=url, rank=rank, tool_template=template),
        listens_on_every_interface=listens_on_every_interface(url),
        knows_tool_parser=bool(parsers.tool),
        lacks_tool_template=parsers.needs_tool_template and not template,
    )


def _highest_rank(endpoint: Endpoint, model: str) -> int:
    trained = endpoint.candidate_set.filter(model=model).exclude(adapter=None)
    configs = trained.values_list("adapter__config", flat=True)
    ranks: list[int] = [config.get("rank", 1) for config in configs]
    return max(ranks, default=1)


def store_tool_template(model: str, template: str | None) -> None:
    """Write a model's chat template for tools, if it needs one.

    It goes among the adapters, since that is the one folder which vLLM sees.
    """
    if template:
        store().write(f"{ADAPTERS}/{_tool_template_name(model)}", template.encode())


def served_tool_template(model: str, adapter_folder: str = "") -> str:
    """Return the template's path on a server, or an empty string if it has not been stored.

    `adapter_folder` is where that server sees the adapters, if not at the default path.
    """
    name = _tool_template_name(model)
    if not store().exists(f"{ADAPTERS}/{name}"):
        return ""
    return f"{adapter_folder or served_folder()}/{name}"


def _tool_template_name(model: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", Path(model).name)
    digest = hashlib.sha256(model.encode()).hexdigest()[:8]
    return f".templates/{readable[:_MAX_READABLE_NAME_LENGTH]}-{digest}.jinja"
