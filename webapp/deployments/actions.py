import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction

from learning.clients.address_guard import check_url
from learning.clients.vllm.permissions import make_shared_folder, share
from learning.errors import UserError
from learning.types.json_values import storable
from webapp.core.encryption import encrypt
from webapp.core.errors import Conflict
from webapp.deployments.models import (
    Adapter,
    Candidate,
    Champion,
    Endpoint,
    Replica,
    champion_of,
    trainable_of,
)
from webapp.deployments.requests import Prices, ProviderRequest, ReplicaRequest
from webapp.projects.actions import audit
from webapp.projects.models import Project

UPSTREAM_KEY = "TRACEWHEEL_UPSTREAM_KEY"


@transaction.atomic
def create_first_champion(*, project: Project, model: str, url: str, key_variable: str) -> None:
    model, url = _checked(model, url)
    endpoint = project.endpoints.create()
    endpoint.replicas.create(url=url, key_variable=key_variable, trusted=True)
    base = project.candidates.create(name="base", endpoint=endpoint, model=model)
    Champion.objects.create(project=project, candidate=base)


def _standing_of(url: str) -> dict[str, Any]:
    """Of a replica that a user names. The operator's own server is allowed, and has its key."""
    if url and url == settings.UPSTREAM:
        return {"trusted": True, "key_variable": UPSTREAM_KEY}
    check_url(url)
    return {}


def move_built_in_to_upstream() -> None:
    """For an installation that has moved to where no built-in server runs."""
    if url := settings.UPSTREAM:
        built_in = Replica.objects.filter(url="").exclude(endpoint__replicas__url=url)
        built_in.update(url=url, **_standing_of(url))


@transaction.atomic
def base_candidate(*, like: Candidate, model: str, url: str, to_train: bool) -> Candidate:
    """Another base model, with no adapter, and with the prompt and decoding of `like`."""
    project = like.project
    (model, url) = _checked(model, url)
    endpoint = project.endpoints.filter(replicas__url=url, external=False).first()
    if endpoint is None:
        (endpoint := project.endpoints.create()).replicas.create(url=url, **_standing_of(url))
    bases = project.candidates.filter(adapter=None)
    wanted = {"model": model, "endpoint": endpoint, "system_prompt": like.system_prompt}
    if to_train:
        bases.filter(**wanted, based_on=None).update(only_compared=False)
    return bases.filter(**wanted, based_on=None).first() or project.candidates.create(
        name=f"base-{bases.count() + 1}",
        only_compared=not to_train,
        decoding=like.decoding,
        optimised_for=like.optimised_for,
        **wanted,
    )


def replicas_at(project: Project, url: str) -> list[Replica]:
    """Return those that `base_candidate` would be served by, and store nothing."""
    url = url and _checked("", url)[1]
    endpoint = project.endpoints.filter(replicas__url=url, external=False).first()
    return list(endpoint.replicas.all()) if endpoint else [Replica(url=url, **_standing_of(url))]


def training_parent(project: Project) -> Candidate:
    """Another provider's champion lends its prompt to the project's own base model."""
    champion = champion_of(project)
    own = trainable_of(project)
    if own.system_prompt == champion.system_prompt:
        return own
    same = {"endpoint": own.endpoint, "model": own.model, "system_prompt": champion.system_prompt}
    prices = {"input_price": own.input_price, "output_price": own.output_price}
    name = f"base-{project.candidates.filter(adapter=None).count() + 1}"
    return project.candidates.create(
        name=name, optimised_for=champion.optimised_for, **same, **prices
    )


def check_name(project: Project, name: str) -> None:
    if re.match(r"(run|base)-\d", name):
        raise UserError("Names that begin with run- or base- and a number are kept for training.")
    if project.candidates.filter(name=name).exists():
        raise Conflict(f"There is already a candidate named {name}.")


@transaction.atomic
def add_provider(*, project: Project, asked: ProviderRequest, actor: str) -> Candidate:
    project.lock()
    check_name(project, asked.name)
    if taken := asked.decoding.keys() & {"stream", "stream_options", "messages", "model"}:
        raise UserError(f"A candidate's decoding cannot set {taken.pop()}.")
    check_url(asked.url)
    endpoint = project.endpoints.create(external=True)
    endpoint.replicas.create(url=_checked("", asked.url)[1], encrypted_key=encrypt(asked.api_key))
    fields = storable(asked.model_dump(exclude={"url", "api_key"}), set())
    audit(project, actor, "candidate.add", candidate=asked.name, model=asked.model)
    return project.candidates.create(endpoint=endpoint, **fields)


@transaction.atomic
def set_prices(*, candidate: Candidate, prices: Prices, actor: str) -> None:
    """For every candidate of that model and deployment."""
    alike = candidate.endpoint.candidate_set.filter(model=candidate.model)
    alike.update(**prices.model_dump())
    audit(candidate.project, actor, "prices.set", model=candidate.model, **prices.model_dump())


@transaction.atomic
def set_replica(*, endpoint: Endpoint, asked: ReplicaRequest, actor: str) -> Replica:
    """Adds it, or changes the one at that address. An empty key keeps the stored one."""
    endpoint.project.lock()
    fields = {"adapter_folder": asked.adapter_folder.rstrip("/")}
    fields |= {"encrypted_key": encrypt(asked.api_key)} if asked.api_key else {}
    url = _checked("", asked.url)[1]
    known = endpoint.replicas.filter(url=url, trusted=True).exists()
    standing = {} if known else _standing_of(url)
    replica, _ = endpoint.replicas.update_or_create(url=url, defaults=fields | standing)
    replica.placements.filter(fit=False).delete()
    audit(endpoint.project, actor, "replica.set", url=replica.url, new_key=bool(asked.api_key))
    return replica


@transaction.atomic
def remove_replica(*, replica: Replica, actor: str) -> None:
    replica.endpoint.project.lock()
    if not replica.endpoint.replicas.exclude(pk=replica.pk).exists():
        raise Conflict("A deployment needs a replica: add another one first.")
    audit(replica.endpoint.project, actor, "replica.remove", url=replica.url)
    replica.delete()


def _checked(model: str, url: str) -> tuple[str, str]:
    url = url.rstrip("/")
    if (url or not model) and not _is_api_base(url):
        raise UserError("The upstream must be an http(s) URL that ends in /v1, with no password.")
    return os.path.abspath(model) if os.path.isdir(model) and not url else model, url


def _is_api_base(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    reachable = parts.scheme in ("http", "https") and bool(parts.hostname)
    # Google's ends in /v1beta/openai.
    versioned = re.search(r"/v1(beta)?(/openai)?$", parts.path) and not (
        parts.query or parts.fragment
    )
    return reachable and bool(versioned) and url.isprintable() and not parts.username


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
        make_shared_folder(adapter.path.parent)
        shutil.copytree(files, adapter.path)
        share(adapter.path)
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
        thinking=adapter.config.get("thinking"),
        selection=parent.selection,
        optimised_for=parent.optimised_for,
        input_price=parent.input_price,
        output_price=parent.output_price,
    )


@transaction.atomic
def set_champion(*, candidate: Candidate, actor: str) -> None:
    Champion.objects.filter(project=candidate.project).update(candidate=candidate)
    audit(candidate.project, actor, "champion.set", candidate=candidate.name)


@transaction.atomic
def set_fallback(*, project: Project, candidate: Candidate | None, actor: str) -> None:
    Champion.objects.filter(project=project).update(fallback=candidate)
    audit(project, actor, "fallback.set", candidate=candidate and candidate.name)


@transaction.atomic
def set_promotion_paused(*, project: Project, paused: bool, actor: str) -> None:
    Champion.objects.filter(project=project).update(promotion_paused=paused)
    audit(project, actor, "promotion.pause" if paused else "promotion.resume")
