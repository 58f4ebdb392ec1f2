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
from learning.clients.inference import InferenceClient, InferenceError, find_base_model
from learning.clients.vllm.flags import missing_flags
from learning.errors import UserError
from learning.preflight.findings import Level, PreflightFinding
from learning.rewards.terms import WebhookTerm
from webapp.celery import app
from webapp.core import bootstrap
from webapp.core.logs import without_secrets
from webapp.core.storage.errors import StoreUnavailable
from webapp.deployments.launching import launch_for
from webapp.deployments.models import Adapter, Endpoint, Replica
from webapp.deployments.targets import Target
from webapp.operations import status, store_checks
from webapp.operations.installation import check_installation
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_setting_of, needs_address_guard
from webapp.rubrics.models import current_rubric

_MIN_FREE_GB = 2
_TIMEOUT_SECONDS = 10


class Diagnosis(NamedTuple):
    """One line of the doctor's report."""

    part: str
    text: str
    remedy: str = ""
    """The remedy. It is empty unless the check has failed."""
    is_warning: bool = False
    serves_model: bool = False
    """Whether the part is a replica that answers, and serves its model."""


def diagnose() -> Iterator[Diagnosis]:
    """Check the installation, and yield each result as soon as it is known."""
    database = _check_database()
    yield database
    yield _check_broker()
    yield _check_disk()
    store_diagnoses = list(_check_store())
    yield from store_diagnoses
    yield _check_model(settings.BASE_MODEL)
    yield _check_model(settings.EMBEDDER)
    # Only some rubrics use the entailment model.
    yield _check_model(settings.ENTAILMENT_MODEL, is_optional=True)

    # The remaining checks read the database.
    if database.remedy:
        return
    if not any(diagnosis.remedy for diagnosis in store_diagnoses):
        yield _check_sharing()
    yield from _check_workers()
    yield _check_scheduler()
    yield _check_adapters()
    for project in Project.objects.all():
        yield from _check_addresses(project)
    for endpoint in Endpoint.objects.filter(external=False):
        for model in endpoint.candidate_set.listed().values_list("model", flat=True).distinct():
            yield from _check_deployment(endpoint, model)


def _check_database() -> Diagnosis:
    try:
        bootstrap.migrate()
    except UserError as error:
        return Diagnosis("database", without_secrets(str(error)), "Start the database server.")
    return Diagnosis("database", f"{connection.display_name} answers, and is migrated.")


def _check_broker() -> Diagnosis:
    try:
        with app.connection_for_write() as broker:
            broker.ensure_connection(max_retries=0, timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # Each transport raises its own kinds.
        remedy = "Start it, or correct CELERY_BROKER_URL."
        return Diagnosis("broker", without_secrets(str(error)), remedy)

    scheme, _, _ = settings.CELERY_BROKER_URL.partition(":")
    return Diagnosis("broker", f"{scheme} answers.")


def _check_disk() -> Diagnosis:
    free_gb = shutil.disk_usage(settings.HOME).free / 1e9
    text = f"{settings.HOME} has {free_gb:.1f} GB free."
    if not os.access(settings.HOME, os.W_OK):
        return Diagnosis("disk", text, "Let this user write to it.")
    if free_gb < _MIN_FREE_GB:
        return Diagnosis("disk", text, "Free some space, or set a retention period.")
    return Diagnosis("disk", text)


def _check_model(name: str, *, is_optional: bool = False) -> Diagnosis:
    """Check for a model's weights. An optional model that is yet to be downloaded only warns."""
    if _has_weights(name):
        return Diagnosis("model", f"{name} is on this machine.")

    text = f"{name} has no weights on this machine."
    # No download mends a path, whether its folder is empty or absent.
    if os.path.isdir(name) or os.path.isabs(name):
        return Diagnosis("model", text, "Give a folder with safetensors weights.")

    advice = f"Run `hf download {name}`, or let the first use download it."
    if is_optional:
        return Diagnosis("model", f"{text} {advice}", is_warning=True)
    return Diagnosis("model", text, advice)


def _has_weights(model: str) -> bool:
    """Tell whether a model's weights are in its folder, or in the Hugging Face cache."""
    folder = Path(model)
    if not os.path.isdir(model):
        with suppress(ValueError):
            cached_config = try_to_load_from_cache(model, "config.json")
            if isinstance(cached_config, str):
                folder = Path(cached_config).parent
    return any(folder.glob("*.safetensors"))


def _check_workers() -> Iterator[Diagnosis]:
    for queue in status.queues():
        text = f"{len(queue.workers)} on the {queue.name} queue, where {queue.queued} jobs wait."
        if queue.workers:
            yield Diagnosis("workers", text)
        else:
            remedy = f"Start `tracewheel up`, or `tracewheel worker --queues {queue.name}`."
            yield Diagnosis("workers", text, remedy)


def _check_scheduler() -> Diagnosis:
    if status.scheduler_runs():
        return Diagnosis("scheduler", "Sweeps are running.")
    remedy = "Start `tracewheel up`, or `tracewheel scheduler` and an upkeep worker."
    return Diagnosis("scheduler", "No sweep has run for 30 seconds.", remedy)


def _check_store() -> Iterator[Diagnosis]:
    """Check the object store, if there is one."""
    if not settings.STORAGE_URL:
        return
    try:
        store_checks.try_store()
    except UserError as error:
        remedy = "Start it, and let these credentials list, read, write and delete under it."
        yield Diagnosis("store", str(error), remedy)
        return

    yield Diagnosis("store", f"{settings.STORAGE_URL} lists, writes, reads and deletes.")
    if store_checks.keeps_deleted_files():
        text = "The bucket has versioning on, so erased files stay until old versions expire."
        yield Diagnosis("store", text, is_warning=True)


def _check_sharing() -> Diagnosis:
    try:
        check_installation()
    except UserError as error:
        return Diagnosis("installation", "A process with these settings is refused.", str(error))
    return Diagnosis("installation", "This process has its secret key and its files.")


def _check_adapters() -> Diagnosis:
    try:
        missing = store_checks.adapters_without_files()
        damage = list(store_checks.damage_to_served_adapters())
    except StoreUnavailable as error:
        return Diagnosis("adapters", f"They were not checked. {error}", is_warning=True)

    if missing:
        text = f"{len(missing)} have no files, such as {missing[0]}."
        remedy = "Give every process the same TRACEWHEEL_HOME, or restore a backup."
        if settings.STORAGE_URL:
            remedy = "Put them back in the bucket, or restore a backup."
        return Diagnosis("adapters", text, remedy)
    if damage:
        return Diagnosis("adapters", " ".join(damage), "Restore a backup, or roll back.")
    return Diagnosis("adapters", f"All {Adapter.objects.count()} have their files.")


def _check_addresses(project: Project) -> Iterator[Diagnosis]:
    """Find the addresses that were stored before the operator's networks were narrowed."""
    for owner, url in _guarded_addresses(project):
        try:
            check_url(url)
        except UserError:
            remedy = "Add its network to TRACEWHEEL_ALLOWED_NETWORKS."
            yield Diagnosis(project.name, f"The address of {owner} is private.", remedy)


def _guarded_addresses(project: Project) -> Iterator[tuple[str, str]]:
    """Yield what each URL that the project's users have entered is for, and the URL."""
    judge_url = judge_setting_of(project).url
    if needs_address_guard(project, judge_url):
        yield "the judge", judge_url
    yield "the release webhook", project.preferences.release_webhook
    for term in current_rubric(project).rubric.terms:
        if isinstance(term, WebhookTerm):
            yield f"the term {term.name}", term.url
    for rule in project.rules.all():
        yield f"the alerts of {rule.name}", rule.alert_url


def _check_deployment(endpoint: Endpoint, model: str) -> Iterator[Diagnosis]:
    targets_by_part = {}
    for replica in endpoint.replicas.all():
        diagnosis = _check_replica(replica, model)
        yield diagnosis
        # The built-in server needs no preflight, since it runs the trainer's own code.
        if replica.url and diagnosis.serves_model:
            targets_by_part[diagnosis.part] = Target.of(replica, model)

    if targets_by_part:
        yield from _run_preflight(endpoint, model, targets_by_part)


def _check_replica(replica: Replica, model: str) -> Diagnosis:
    part = f"{replica.endpoint.project}, {replica}"
    try:
        target = Target.of(replica, model)
        served = target.run(InferenceClient.served_models, _TIMEOUT_SECONDS)
        missing = target.run(missing_flags, _TIMEOUT_SECONDS)
    except InferenceError as error:
        remedy = "Start it, or correct its address and key under Deployments."
        return Diagnosis(part, str(error), remedy)

    if find_base_model(served, model) is None:
        command = launch_for(model, replica.endpoint).command
        return Diagnosis(part, f"It does not serve {model}.", f"Start it as:\n{command}")
    if missing:
        remedy = f"Restart vLLM with {' and '.join(missing)}."
        return Diagnosis(part, "It is not set up for adapters.", remedy, serves_model=True)
    if failed_probe := replica.placements.filter(fit=False).first():
        remedy = "Mend that, and the adapter is probed again within a minute."
        return Diagnosis(part, failed_probe.finding, remedy, serves_model=True)
    return Diagnosis(part, f"It serves {model}, and takes adapters.", serves_model=True)


def _run_preflight(
    endpoint: Endpoint, model: str, targets_by_part: dict[str, Target]
) -> Iterator[Diagnosis]:
    """Make the checks of a run that would start from the champion, or else from the base model."""
    # Only this check needs torch, which is slow to import.
    from webapp.operations.server_checks import check_servers

    candidates = endpoint.candidate_set.filter(model=model)
    champion = candidates.filter(champion__isnull=False).first()
    candidate = champion or candidates.earliest("pk")
    targets = list(targets_by_part.values())
    try:
        results = check_servers(candidate, targets, has_weights=_has_weights(model))
    except UserError as error:
        text = f"Its server could not be checked. {error}"
        remedy = "Run the doctor where the training worker runs."
        yield Diagnosis(str(endpoint.project), text, remedy)
        return

    for part, findings in zip(targets_by_part, results, strict=True):
        for finding in findings:
            yield _as_diagnosis(part, finding)


def _as_diagnosis(part: str, finding: PreflightFinding) -> Diagnosis:
    if finding.level in (Level.FAULT, Level.ABSENT):
        return Diagnosis(part, finding.text, finding.remedy or "See the server's log.")
    return Diagnosis(part, str(finding), is_warning=finding.level == Level.WARNING)
