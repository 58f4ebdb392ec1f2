import os
import shutil
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.db import transaction

from learning.errors import UserError
from webapp.deployments.models import Adapter, Candidate, Champion
from webapp.projects.actions import audit
from webapp.projects.models import Project


@transaction.atomic
def create_first_champion(*, project: Project, model: str, url: str, key_variable: str) -> None:
    model, url = _checked(model, url)
    endpoint = project.endpoints.create(url=url, key_variable=key_variable)
    base = project.candidates.create(name="base", endpoint=endpoint, model=model)
    Champion.objects.create(project=project, candidate=base)


@transaction.atomic
def base_candidate(*, like: Candidate, model: str, url: str) -> Candidate:
    """Another base model, with no adapter, and with the prompt and decoding of `like`."""
    project, (model, url) = like.project, _checked(model, url)
    endpoint = project.endpoints.filter(url=url).first() or project.endpoints.create(url=url)
    bases = project.candidates.filter(adapter=None)
    wanted = {"model": model, "endpoint": endpoint, "system_prompt": like.system_prompt}
    return bases.filter(**wanted).first() or project.candidates.create(
        name=f"base-{bases.count() + 1}", decoding=like.decoding, **wanted
    )


def _checked(model: str, url: str) -> tuple[str, str]:
    url = url.rstrip("/")
    if url and not _is_api_base(url):
        raise UserError("The upstream must be an http(s) URL that ends in /v1, with no password.")
    return os.path.abspath(model) if os.path.isdir(model) and not url else model, url


def _is_api_base(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    reachable = parts.scheme in ("http", "https") and bool(parts.hostname)
    return reachable and url.endswith("/v1") and not parts.password


@transaction.atomic
def publish_adapter(*, name: str, files: Path, parent: Candidate, **lineage: Any) -> Candidate:
    """A candidate like `parent`, but with a copy of the adapter in `files`."""
    adapter = Adapter.objects.create(
        project=parent.project,
        # vLLM caches by name and path, so neither may ever be used twice.
        name=f"{parent.project.name}-{name}-{uuid.uuid4().hex[:8]}",
        parent=parent.adapter,
        base_model=parent.model,
        **lineage,
    )
    try:
        shutil.copytree(files, adapter.path)
        for file in adapter.path.iterdir():
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
            file.chmod(0o444)
    except OSError:
        shutil.rmtree(adapter.path, ignore_errors=True)
        raise
    return parent.project.candidates.create(
        name=name,
        endpoint=parent.endpoint,
        model=parent.model,
        adapter=adapter,
        system_prompt=parent.system_prompt,
        decoding=parent.decoding,
    )


@transaction.atomic
def set_champion(*, candidate: Candidate, actor: str) -> None:
    Champion.objects.filter(project=candidate.project).update(candidate=candidate)
    audit(candidate.project, actor, "champion.set", candidate=candidate.name)
