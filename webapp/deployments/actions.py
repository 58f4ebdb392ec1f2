"""Changes a project's deployments, candidates, adapters and champion."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError, transaction

from learning.clients.address_guard import check_url
from learning.errors import UserError
from learning.types.json_values import storable
from webapp.core.encryption import encrypt
from webapp.core.errors import Conflict
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.core.storage.folders import save_folder
from webapp.core.storage.names import ADAPTERS
from webapp.deployments.answer_check import check_answers
from webapp.deployments.app_prompt import RecentPrompts, new_system_prompt
from webapp.deployments.models import (
    Adapter,
    Candidate,
    Champion,
    Endpoint,
    Replica,
    candidate_named,
    champion_of,
    trainable_of,
)
from webapp.deployments.requests import FallbackRequest, Prices, ProviderRequest, ReplicaRequest
from webapp.deployments.upstreams import clean_model_and_url, clean_url
from webapp.projects.actions import audit
from webapp.projects.models import Project

UPSTREAM_KEY = "TRACEWHEEL_UPSTREAM_KEY"
"""The environment variable that holds the key of the operator's own server."""

_FIELDS_THAT_THE_GATEWAY_SETS = {"stream", "stream_options", "messages", "model"}


@transaction.atomic
def create_first_champion(*, project: Project, model: str, url: str, key_variable: str) -> None:
    """Give a new project a deployment, and make its base model the champion."""
    model, url = clean_model_and_url(model, url)
    endpoint = project.endpoints.create()
    endpoint.replicas.create(url=url, key_variable=key_variable, trusted=True)
    base = project.candidates.create(name="base", endpoint=endpoint, model=model)
    Champion.objects.create(project=project, candidate=base)


def _trust_fields(url: str) -> dict[str, Any]:
    """Return the fields of a replica at an address that a user has entered.

    The operator's own server is trusted, and gets its key. Any other must pass the address guard.
    """
    if url and url in (settings.UPSTREAM, *settings.UPSTREAM_REPLICAS):
        return {"trusted": True, "key_variable": UPSTREAM_KEY}
    check_url(url)
    return {}


def move_built_in_to_upstream() -> None:
    """Point built-in replicas at the operator's server, after a move to where no built-in runs."""
    url = settings.UPSTREAM
    if url:
        built_in = Replica.objects.filter(url="").exclude(endpoint__replicas__url=url)
        built_in.update(url=url, **_trust_fields(url))


@transaction.atomic
def base_candidate(*, like: Candidate, model: str, url: str) -> Candidate:
    """Find or create a candidate for a base model, with the prompt and decoding of `like`."""
    project = like.project
    model, url = clean_model_and_url(model, url)
    endpoint = _deployment_at(project, url)
    if endpoint is None:
        endpoint = project.endpoints.create()
        endpoint.replicas.create(url=url, **_trust_fields(url))

    matching = project.candidates.listed().filter(
        model=model,
        endpoint=endpoint,
        system_prompt=like.system_prompt,
        app_prompt=like.app_prompt,
        adapter=None,
        based_on=None,
    )
    if existing := matching.first():
        return existing

    return project.candidates.create(
        name=_next_base_name(project),
        model=model,
        endpoint=endpoint,
        system_prompt=like.system_prompt,
        app_prompt=like.app_prompt,
        decoding=like.decoding,
        optimised_for=like.optimised_for,
        only_compared=True,
    )


def replicas_at(project: Project, url: str) -> list[Replica]:
    """Return the replicas that would serve `base_candidate`'s result, and store nothing."""
    if url:
        url = clean_url(url)
    endpoint = _deployment_at(project, url)
    if endpoint is None:
        return [Replica(url=url, **_trust_fields(url))]
    return list(endpoint.replicas.all())


def _deployment_at(project: Project, url: str) -> Endpoint | None:
    return project.endpoints.filter(replicas__url=url, external=False).first()


def _next_base_name(project: Project) -> str:
    number = project.candidates.filter(adapter=None).count() + 1
    return f"base-{number}"


def _trainable_named(project: Project, name: str) -> Candidate:
    candidate = project.candidates.listed().filter(name=name).first()
    if candidate is None:
        raise UserError(f"There is no candidate named {name}.")
    if candidate.endpoint.external:
        raise UserError(f"{name} is another provider's model, which takes no adapter.")
    return candidate


def training_parent(project: Project, name: str = "") -> Candidate:
    """Return the candidate from which a run starts: the one with this name, or else the champion.

    If the champion is another provider's model, that is the project's own base model with the
    champion's system prompt.
    """
    if name:
        return _trainable_named(project, name)

    champion = champion_of(project)
    trainable = trainable_of(project)
    if trainable.prompt.reads_as(champion.prompt):
        return trainable

    return project.candidates.create(
        name=_next_base_name(project),
        endpoint=trainable.endpoint,
        model=trainable.model,
        input_price=trainable.input_price,
        output_price=trainable.output_price,
        system_prompt=champion.system_prompt,
        app_prompt=champion.app_prompt,
        optimised_for=champion.optimised_for,
    )


def check_name(project: Project, name: str) -> None:
    """Refuse a name for a new candidate if it is reserved or taken."""
    if re.match(r"(run|base)-\d", name):
        raise UserError("Names that begin with run- or base- and a number are kept for training.")
    if project.candidates.listed().filter(name=name).exists():
        raise Conflict(f"There is already a candidate named {name}.")
    if project.candidates.filter(name=name).exists():
        raise Conflict(f"A removed candidate's traces and releases keep the name {name}.")


@transaction.atomic
def add_provider(*, project: Project, provider: ProviderRequest, actor: str) -> Candidate:
    """Add another provider's model as a candidate."""
    project.lock()
    check_name(project, provider.name)
    if reserved := provider.decoding.keys() & _FIELDS_THAT_THE_GATEWAY_SETS:
        raise UserError(f"A candidate's decoding cannot set {reserved.pop()}.")
    check_url(provider.url)

    endpoint = project.endpoints.create(external=True)
    endpoint.replicas.create(url=clean_url(provider.url), encrypted_key=encrypt(provider.api_key))
    fields = storable(provider.model_dump(exclude={"url", "api_key"}), set())
    if provider.system_prompt:
        prompt = new_system_prompt(fields["system_prompt"], RecentPrompts(project).template())
        fields["app_prompt"] = prompt.app_prompt
    audit(project, actor, "candidate.add", candidate=provider.name, model=provider.model)
    return project.candidates.create(endpoint=endpoint, **fields)


@transaction.atomic
def set_prices(*, candidate: Candidate, prices: Prices, actor: str) -> None:
    """Set the prices of every candidate that has this one's model and deployment."""
    fields = prices.model_dump()
    candidate.endpoint.candidate_set.filter(model=candidate.model).update(**fields)
    audit(candidate.project, actor, "prices.set", model=candidate.model, **fields)


@transaction.atomic
def set_replica(*, endpoint: Endpoint, request: ReplicaRequest, actor: str) -> Replica:
    """Add a replica, or change the one at that address. An empty key keeps the stored one."""
    endpoint.project.lock()
    fields = {"adapter_folder": request.adapter_folder.rstrip("/")}
    if request.api_key:
        fields["encrypted_key"] = encrypt(request.api_key)

    url = clean_url(request.url)
    if not endpoint.replicas.filter(url=url, trusted=True).exists():
        fields.update(_trust_fields(url))

    replica, _ = endpoint.replicas.update_or_create(url=url, defaults=fields)
    # The change may have mended what made a probe fail.
    replica.placements.filter(fit=False).delete()
    audit(endpoint.project, actor, "replica.set", url=replica.url, new_key=bool(request.api_key))
    return replica


@transaction.atomic
def remove_replica(*, replica: Replica, actor: str) -> None:
    """Remove a replica, unless it is its deployment's last."""
    endpoint = replica.endpoint
    endpoint.project.lock()
    if not endpoint.replicas.exclude(pk=replica.pk).exists():
        raise Conflict("A deployment needs a replica: add another one first.")
    audit(endpoint.project, actor, "replica.remove", url=replica.url)
    replica.delete()


def publish_adapter(*, name: str, files: Path, parent: Candidate, **lineage: Any) -> Candidate:
    """Store a copy of the adapter in `files`, and return a candidate like `parent` that uses it.

    `files` is a peft folder on this machine, which the caller may delete afterwards. `lineage`
    holds the fields of `Adapter` that record what made it. The copy may be an upload, so call this
    outside any transaction, and without the project's lock.
    """
    with storing_adapter(project=parent.project, name=name, files=files) as adapter_name:
        return register_adapter(name=name, adapter_name=adapter_name, parent=parent, **lineage)


@contextmanager
def storing_adapter(*, project: Project, name: str, files: Path) -> Iterator[str]:
    """Store the files of a candidate's adapter, and yield the adapter's name, to be registered.

    If the block raises, the files are deleted again.
    """
    # vLLM caches by name and path, so neither may ever be used twice.
    adapter_name = f"{project.name}-{name}-{uuid.uuid4().hex[:8]}"
    stored_as = f"{ADAPTERS}/{adapter_name}"
    try:
        save_folder(stored_as, files)
        yield adapter_name
    except (OperationalError, InterfaceError):
        # A commit whose answer was lost may have happened, so its files must stay.
        raise
    except BaseException:
        with suppress(StoreUnavailable):
            store().delete_folder(stored_as)
        raise


@transaction.atomic
def register_adapter(
    *, name: str, adapter_name: str, parent: Candidate, **lineage: Any
) -> Candidate:
    """Make the rows of an adapter whose files `storing_adapter` has stored."""
    project = parent.project
    adapter = Adapter.objects.create(
        project=project,
        name=adapter_name,
        parent=parent.adapter,
        base_model=parent.model,
        **lineage,
    )
    return project.candidates.create(
        name=name,
        endpoint=parent.endpoint,
        model=parent.model,
        adapter=adapter,
        system_prompt=parent.system_prompt,
        app_prompt=parent.app_prompt,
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


def set_fallback(*, project: Project, asked: FallbackRequest, actor: str) -> Champion:
    """Choose the candidate that answers when the champion fails, or takes too long."""
    candidate = None
    if asked.candidate is not None:
        candidate = candidate_named(project, asked.candidate)
        check_answers(candidate, may_be_down=True)

    with transaction.atomic():
        project.lock()
        champion = Champion.objects.get(project=project)
        champion.fallback = candidate
        champion.fallback_seconds = asked.seconds or champion.fallback_seconds
        champion.save(update_fields=["fallback", "fallback_seconds"])
        seconds = champion.fallback_seconds
        audit(project, actor, "fallback.set", candidate=asked.candidate, seconds=seconds)
    return champion


@transaction.atomic
def set_promotion_paused(*, project: Project, paused: bool, actor: str) -> None:
    """Choose whether an admin must approve each promotion."""
    Champion.objects.filter(project=project).update(promotion_paused=paused)
    action = "promotion.pause" if paused else "promotion.resume"
    audit(project, actor, action)
