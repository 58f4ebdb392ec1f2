"""The command that starts vLLM for a deployment, and the chat template that it may need."""

import hashlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from learning.clients.vllm.parsers import parsers_for
from learning.clients.vllm.permissions import make_shared_folder, share
from learning.clients.vllm.serve_command import listens_on_every_interface, serve_command
from webapp.deployments.models import Endpoint


@dataclass(frozen=True)
class Launch:
    model: str
    command: str
    listens_on_every_interface: bool
    knows_tool_parser: bool
    lacks_tool_template: bool
    """The model needs our template for tools, and it has not been written yet."""

    @property
    def template_command(self) -> str:
        return shlex.join(["tracewheel", "vllm-command", self.model])


def launch_for(model: str, endpoint: Endpoint | None = None, rank: int = 1) -> Launch:
    """With an `endpoint`, it is for its first replica, and admits all its adapters."""
    replica = endpoint.replicas.exclude(url="").first() if endpoint else None
    if endpoint:
        trained = endpoint.candidate_set.filter(model=model).exclude(adapter=None)
        configs = trained.values_list("adapter__config", flat=True)
        rank = max([rank, *(config.get("rank", 1) for config in configs)])
    template = served_tool_template(model, replica.adapter_folder if replica else "")
    url = replica.url if replica else settings.UPSTREAM
    parsers = parsers_for(model)
    return Launch(
        model=model,
        command=serve_command(model, url=url, rank=rank, tool_template=template),
        listens_on_every_interface=listens_on_every_interface(url),
        knows_tool_parser=bool(parsers.tool),
        lacks_tool_template=parsers.needs_tool_template and not template,
    )


def store_tool_template(model: str, template: str | None) -> None:
    """It goes among the adapters, since that is the one folder which vLLM sees."""
    if template:
        file = _adapters() / _tool_template_name(model)
        make_shared_folder(file.parent)
        file.write_text(template, "utf-8")
        share(file)


def served_tool_template(model: str, adapter_folder: str = "") -> str:
    """Return its path on a server that sees the adapters there, if it has been stored."""
    name = _tool_template_name(model)
    return f"{adapter_folder or _adapters()}/{name}" if (_adapters() / name).is_file() else ""


def _adapters() -> Path:
    return Path(settings.HOME, "adapters")


def _tool_template_name(model: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", Path(model).name)[:60]
    return f".templates/{readable}-{hashlib.sha256(model.encode()).hexdigest()[:8]}.jinja"
