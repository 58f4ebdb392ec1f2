"""Checks each part of an installation."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from huggingface_hub import try_to_load_from_cache

from learning.clients.address_guard import check_url
from learning.clients.inference import InferenceClient, InferenceError
from learning.clients.vllm.flags import missing_flags
from learning.errors import UserError
from learning.preflight.findings import Level
from learning.rewards.terms import WebhookTerm
from webapp.celery import app
from webapp.core import bootstrap
from webapp.core.logs import without_secrets
from webapp.deployments.launching import launch_for
from webapp.deployments.models import Adapter, Endpoint, Replica
from webapp.deployments.targets import Target
from webapp.operations import status
from webapp.projects.models import Project
from webapp.rubrics.judges import needs_address_guard, setting_of
from webapp.rubrics.models import current_rubric

_LEAST_FREE_GB = 2
_SECONDS = 10


class Diagnosis(NamedTuple):
    part: str
    text: str
    mend: str = ""
    is_warning: bool = False
    is_reached: bool = False
    """Of a replica: it answers, and serves its model."""


def examine() -> Iterator[Diagnosis]:
    yield (database := _database())
    yield _broker()
    yield _disk()
    yield from map(_model, (settings.BASE_MODEL, settings.EMBEDDER, settings.ENTAILMENT_MODEL))
    if not database.mend:
        yield from _workers()
        yield _adapters()
        for project in Project.objects.all():
            yield from _addresses(project)
        for endpoint in Endpoint.objects.filter(external=False):
            for model in endpoint.candidate_set.values_list("model", flat=True).distinct():
                yield from _deployment(endpoint, model)


def _database() -> Diagnosis:
    try:
        bootstrap.migrate()
    except UserError as error:
        return Diagnosis("database", without_secrets(str(error)), "Start the database server.")
    return Diagnosis("database", f"{connection.display_name} answers, and is migrated.")


def _broker() -> Diagnosis:
    try:
        with app.connection_for_write() as broker:
            broker.ensure_connection(max_retries=0, timeout=_SECONDS)
    except Exception as error:  # Each transport raises its own kinds.
        return Diagnosis(
            "broker", without_secrets(str(error)), "Start it, or correct CELERY_BROKER_URL."
        )
    return Diagnosis("broker", f"{settings.CELERY_BROKER_URL.partition(':')[0]} answers.")


def _disk() -> Diagnosis:
    free = shutil.disk_usage(settings.HOME).free / 1e9
    text = f"{settings.HOME} has {free:.1f} GB free."
    if not os.access(settings.HOME, os.W_OK):
        return Diagnosis("disk", text, "Let this user write to it.")
    return Diagnosis(
        "disk",
        text,
        "" if free >= _LEAST_FREE_GB else "Free some space, or set a retention period.",
    )


def _model(name: str) -> Diagnosis:
    cached = None
    if not os.path.isdir(name):
        with suppress(ValueError):
            cached = try_to_load_from_cache(name, "config.json")
    folder = Path(cached).parent if isinstance(cached, str) else Path(name)
    if any(folder.glob("*.safetensors")):
        return Diagnosis("model", f"{name} is on this machine.")
    mend = (
        "Give a folder with safetensors weights."
        if os.path.isdir(name)
        else f"Run `hf download {name}`, or let the first use download it."
    )
    return Diagnosis("model", f"{name} has no weights on this machine.", mend)


def _workers() -> Iterator[Diagnosis]:
    for queue in status.queues():
        mend = f"Start `tracewheel up`, or `tracewheel worker --queues {queue.name}`."
        text = f"{len(queue.workers)} on the {queue.name} queue, where {queue.queued} jobs wait."
        yield Diagnosis("workers", text, "" if queue.workers else mend)
    if status.scheduler_runs():
        yield Diagnosis("scheduler", "Sweeps are running.")
    else:
        mend = "Start `tracewheel up`, or `tracewheel scheduler` and an upkeep worker."
        yield Diagnosis("scheduler", "No sweep has run for 30 seconds.", mend)


def adapters_without_files() -> list[str]:
    known = Adapter.objects.only("name")
    return [it.name for it in known if not (it.path / "adapter_model.safetensors").is_file()]


def _adapters() -> Diagnosis:
    if lost := adapters_without_files():
        mend = "Give every process the same TRACEWHEEL_HOME, or restore a backup."
        return Diagnosis("adapters", f"{len(lost)} have no files, such as {lost[0]}.", mend)
    return Diagnosis("adapters", f"All {Adapter.objects.count()} have their files.")


def _addresses(project: Project) -> Iterator[Diagnosis]:
    """Those that were stored before the operator's networks were narrowed."""
    judge = setting_of(project).url
    terms = current_rubric(project).rubric.terms
    named = [("the judge", judge)] if needs_address_guard(project, judge) else []
    named += [("the release webhook", project.preferences.release_webhook)]
    named += [
        (f"the term {term.name}", term.url) for term in terms if isinstance(term, WebhookTerm)
    ]
    named += [(f"the alerts of {rule.name}", rule.alert_url) for rule in project.rules.all()]
    for name, url in named:
        try:
            check_url(url)
        except UserError:
            mend = "Add its network to TRACEWHEEL_ALLOWED_NETWORKS."
            yield Diagnosis(project.name, f"The address of {name} is private.", mend)


def _deployment(endpoint: Endpoint, model: str) -> Iterator[Diagnosis]:
    ready = {}
    for replica in endpoint.replicas.all():
        yield (finding := _server(replica, model))
        # The built-in server runs the trainer's own code.
        if replica.url and finding.is_reached:
            ready[finding.part] = Target.of(replica, model)
    if ready:
        yield from _preflight(endpoint, model, ready)


def _server(replica: Replica, model: str) -> Diagnosis:
    part = f"{replica.endpoint.project}, {replica}"
    try:
        target = Target.of(replica, model)
        served = target.run(InferenceClient.models, _SECONDS)
        missing = target.run(missing_flags, _SECONDS)
    except InferenceError as error:
        return Diagnosis(
            part, str(error), "Start it, or correct its address and key under Deployments."
        )
    if model not in (*served, *served.values()):
        command = launch_for(model, replica.endpoint).command
        return Diagnosis(part, f"It does not serve {model}.", f"Start it as:\n{command}")
    if missing:
        mend = f"Restart vLLM with {' and '.join(missing)}."
        return Diagnosis(part, "It is not set up for adapters.", mend, is_reached=True)
    if unfit := replica.placements.filter(fit=False).first():
        mend = "Mend that, and the adapter is probed again within a minute."
        return Diagnosis(part, unfit.finding, mend, is_reached=True)
    return Diagnosis(part, f"It serves {model}, and takes adapters.", is_reached=True)


def _preflight(endpoint: Endpoint, model: str, targets: dict[str, Target]) -> Iterator[Diagnosis]:
    # Only this check needs torch, which is slow to import.
    from webapp.operations.server_checks import check_servers

    candidates = endpoint.candidate_set.filter(model=model)
    candidate = candidates.filter(champion__isnull=False).first() or candidates.earliest("pk")
    try:
        found = check_servers(candidate, [*targets.values()], has_weights=not _model(model).mend)
    except UserError as error:
        mend = "Run the doctor where the training worker runs."
        yield Diagnosis(str(endpoint.project), f"Its server could not be checked. {error}", mend)
        return
    for part, findings in zip(targets, found, strict=True):
        for finding in findings:
            if finding.level in (Level.FAULT, Level.ABSENT):
                mend = finding.remedy or "See the server's log."
                yield Diagnosis(part, finding.text, mend)
            else:
                yield Diagnosis(part, str(finding), is_warning=finding.level == Level.WARNING)
