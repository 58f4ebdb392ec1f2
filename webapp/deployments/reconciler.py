"""Makes each replica hold the adapters that the database says it should."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.utils import timezone

from learning.clients.inference import InferenceClient, InferenceError
from learning.clients.vllm.adapter_probe import PROBED_FILES, AdapterNotApplied, load_and_probe
from learning.clients.vllm.arrival import AdapterLate
from learning.clients.vllm.permissions import make_tree_readable
from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.core.routing_stamp import mark_changed
from webapp.core.storage.errors import DamagedFile, StoreUnavailable
from webapp.core.storage.folders import local_folder
from webapp.deployments.delivery import arrival_seconds, request_copies
from webapp.deployments.models import Adapter, Candidate, Placement, Replica
from webapp.deployments.replica_claims import claiming
from webapp.deployments.targets import Target
from webapp.deployments.training_adapters import abandoned_training_adapters

_HEALTH_SECONDS = 5
_PROBE_SECONDS = 120
# The next check waits for the adapter again, so one check need not wait long.
_ARRIVAL_SECONDS = 5
_PROBE_AGAIN_AFTER_PASS = timedelta(minutes=30)
_PROBE_AGAIN_AFTER_FAILURE = timedelta(seconds=15)


def prepare_for_traffic(candidate: Candidate) -> None:
    """Load and probe a candidate's adapter on its replicas, before the candidate gets traffic.

    One replica must pass, and none may fail the probe. The others may be down, or lack its files.
    """
    if candidate.adapter is None:
        return

    replicas = list(candidate.endpoint.replicas.all())
    errors = []
    for replica in replicas:
        try:
            placement = _place(replica, candidate.adapter, arrival_seconds())
        except InferenceError as error:
            errors.append(error)
            continue
        if not placement.fit:
            raise UserError(f"{candidate} cannot be served by {replica}. {placement.finding}")

    if len(errors) == len(replicas):
        if isinstance(errors[0], AdapterLate):
            # This raises the better cause, if the copy is late because the stored one is damaged.
            with local_folder(candidate.adapter.stored_as):
                pass
        raise errors[0]


def reconcile(replica: Replica, wanted: Collection[Candidate]) -> None:
    """Check a replica's health, load the wanted candidates' adapters, and retire the others.

    This does nothing while another worker is reconciling the replica.
    """
    with claiming(replica) as is_claimed:
        if is_claimed:
            _reconcile_claimed(replica, wanted)


def _reconcile_claimed(replica: Replica, wanted: Collection[Candidate]) -> None:
    # The built-in replica stands for one server for each base model.
    candidates_by_model = defaultdict(list)
    for candidate in replica.endpoint.candidate_set.select_related("adapter"):
        # A removed candidate's adapter may still have to be unloaded.
        if candidate.adapter or not candidate.removed_at:
            candidates_by_model[candidate.model].append(candidate)

    error = ""
    try:
        error = _reconcile_models(replica, candidates_by_model, wanted)
    finally:
        Replica.objects.filter(pk=replica.pk).update(error=error, checked_at=timezone.now())

    if bool(error) != bool(replica.error):
        mark_changed()


def _reconcile_models(
    replica: Replica, candidates_by_model: dict[str, list[Candidate]], wanted: Collection[Candidate]
) -> str:
    """Reconcile each model's adapters, and return why the replica is down, or "" if it is not.

    A model that gets no traffic, such as a mistyped one, says nothing about the others' servers.
    """
    errors = []
    for model, candidates in candidates_by_model.items():
        try:
            _reconcile_server(replica, model, candidates, wanted)
        except InferenceError as failure:
            errors.append(storable_text(str(failure)))
            is_one_server = bool(replica.url)
            if is_one_server or any(candidate in wanted for candidate in candidates):
                return errors[-1]
    return errors[0] if errors and len(errors) == len(candidates_by_model) else ""


def _reconcile_server(
    replica: Replica, model: str, candidates: list[Candidate], wanted: Collection[Candidate]
) -> None:
    """Reconcile these candidates' adapters. Other projects' on the same server are left alone."""
    target = Target.of(replica, model)
    loaded = target.run(InferenceClient.models, _HEALTH_SECONDS)
    for name in abandoned_training_adapters(target, loaded):
        _unload(target, name)

    # Several candidates can share an adapter.
    adapters = dict.fromkeys(candidate.adapter for candidate in candidates if candidate.adapter)
    wanted_ids = {candidate.adapter_id for candidate in wanted}
    placements = {placement.adapter_id: placement for placement in replica.placements.all()}

    late = []
    for adapter in adapters:
        placement = placements.get(adapter.pk)
        is_loaded = adapter.name in loaded
        if adapter.pk in wanted_ids:
            if _needs_probe(placement, is_loaded=is_loaded):
                try:
                    _place(replica, adapter, arrival_seconds(at_most=_ARRIVAL_SECONDS))
                except AdapterLate as error:
                    # The adapters after it must not wait for this one.
                    late.append(error)
                except StoreUnavailable:
                    # That says nothing of the replica, so its last probe stands.
                    continue
        elif is_loaded:
            _retire(target, placement or Placement(replica=replica, adapter=adapter))
        elif placement:
            placement.delete()
    if late:
        raise late[0]


def _needs_probe(placement: Placement | None, *, is_loaded: bool) -> bool:
    """Tell whether a wanted adapter is due to be loaded and probed."""
    if placement is None or placement.fit is None or placement.retired_at:
        return True

    age = timezone.now() - placement.checked_at
    if placement.fit:
        return not is_loaded or age > _PROBE_AGAIN_AFTER_PASS
    return age > _PROBE_AGAIN_AFTER_FAILURE


def _place(replica: Replica, adapter: Adapter, wait_seconds: float) -> Placement:
    """Load and probe an adapter, and store the result. A server that is down or late raises."""
    target = Target.of(replica, adapter.base_model)
    # An adapter that an earlier release stored has whatever mode the umask gave it.
    with suppress(OSError):
        make_tree_readable(adapter.path)

    is_serving = replica.placements.filter(adapter=adapter, fit=True).exists()
    fit, finding = _probe(target, adapter, wait_seconds)
    if is_serving and not fit:
        # An adapter that is serving is not taken out on a single bad reading.
        fit, finding = _probe(target, adapter, wait_seconds)

    placement, _ = replica.placements.update_or_create(
        adapter=adapter,
        defaults={
            "fit": fit,
            "finding": finding,
            "checked_at": timezone.now(),
            "retired_at": None,
        },
    )
    mark_changed()
    return placement


def _probe(target: Target, adapter: Adapter, wait_seconds: float) -> tuple[bool, str]:
    """Return whether the server applies the adapter, and what the probe found."""
    try:
        with local_folder(adapter.stored_as, only=PROBED_FILES) as folder:
            request_copies(adapter.name, adapter.base_model)
            probe = partial(
                load_and_probe,
                base=adapter.base_model,
                folder=folder,
                served_path=target.path_of(adapter.name),
                arrival_seconds=wait_seconds,
            )
            return True, target.run(probe, _PROBE_SECONDS)
    except (AdapterNotApplied, DamagedFile) as error:
        return False, storable_text(str(error))


def _retire(target: Target, placement: Placement) -> None:
    """Unload an unwanted adapter, once the requests that it may be answering have ended."""
    now = timezone.now()
    if placement.retired_at is None:
        placement.replica.placements.update_or_create(
            adapter=placement.adapter,
            defaults={"retired_at": now},
        )
        return

    has_drained = now - placement.retired_at > timedelta(seconds=settings.DRAIN_SECONDS)
    if has_drained and _unload(target, placement.adapter.name):
        placement.delete()


def _unload(target: Target, name: str) -> bool:
    """Unload an adapter, and tell whether that worked. If not, the next check tries again."""
    try:
        target.run(lambda client: client.unload_adapter(name), _HEALTH_SECONDS)
    except InferenceError:
        return False
    return True
