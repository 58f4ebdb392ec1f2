"""Makes each replica hold the adapters that the database says it should."""

from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from learning.clients.inference import InferenceClient, InferenceError
from learning.clients.vllm.adapter_probe import AdapterNotApplied, admit
from learning.clients.vllm.permissions import share_tree
from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.core.routing_stamp import mark_changed
from webapp.deployments.models import Adapter, Candidate, Placement, Replica
from webapp.deployments.serving import Target
from webapp.deployments.training_adapters import abandoned_training_adapters

_HEALTH_SECONDS = 5
_PROBE_SECONDS = 120
_CLAIM = timedelta(minutes=3)
_PROBE_AGAIN = {True: timedelta(minutes=30), False: timedelta(seconds=15), None: timedelta(0)}


def place(replica: Replica, adapter: Adapter) -> Placement:
    """Checks, loads and probes the adapter. A server that is away raises InferenceError."""
    target = Target.of(replica, adapter.base_model)
    # An earlier release left it as the umask made it.
    with suppress(OSError):
        share_tree(adapter.path)
    where = (adapter.base_model, adapter.path, target.path_of(adapter.name))
    # One that is serving is not taken out on a single bad reading.
    for _ in range(2 if replica.placements.filter(adapter=adapter, fit=True).exists() else 1):
        try:
            fit = True
            finding = target.run(lambda client: admit(client, *where), _PROBE_SECONDS)
            break
        except AdapterNotApplied as error:
            fit = False
            finding = storable_text(str(error))
    found = {"fit": fit, "finding": finding, "checked_at": timezone.now(), "retired_at": None}
    placement, _ = replica.placements.update_or_create(adapter=adapter, defaults=found)
    mark_changed()
    return placement


def prepare(candidate: Candidate) -> None:
    """Before it gets traffic. One replica must pass, and none may fail the probe."""
    if candidate.adapter is None:
        return
    replicas = list(candidate.endpoint.replicas.all())
    away = []
    for replica in replicas:
        try:
            placement = place(replica, candidate.adapter)
        except InferenceError as error:
            away.append(error)
        else:
            if not placement.fit:
                raise UserError(f"{candidate} cannot be served by {replica}. {placement.finding}")
    if len(away) == len(replicas):
        raise away[0]


def reconcile(replica: Replica, wanted: Collection[Candidate]) -> None:
    row = Replica.objects.filter(pk=replica.pk)
    now = timezone.now()
    if not row.filter(claimed_until__lte=now).update(claimed_until=now + _CLAIM):
        return
    own = list(replica.endpoint.candidate_set.select_related("adapter"))
    error = ""
    try:
        # The built-in replica stands for one server for each base model.
        for model in dict.fromkeys(candidate.model for candidate in own):
            _reconcile_server(replica, model, [it for it in own if it.model == model], wanted)
    except InferenceError as failure:
        error = storable_text(str(failure))
    finally:
        row.update(error=error, checked_at=timezone.now(), claimed_until=timezone.now())
    if bool(error) != bool(replica.error):
        mark_changed()


def _reconcile_server(
    replica: Replica, model: str, own: list[Candidate], wanted: Collection[Candidate]
) -> None:
    """Other projects' adapters on the same server are left alone."""
    target = Target.of(replica, model)
    now = timezone.now()
    loaded = target.run(InferenceClient.models, _HEALTH_SECONDS)
    for name in abandoned_training_adapters(target, loaded):
        _unload(target, name)

    placed = {placement.adapter_id: placement for placement in replica.placements.all()}
    for adapter in dict.fromkeys(it.adapter for it in own if it.adapter):
        placement = placed.get(adapter.pk)
        # Several candidates can share an adapter.
        if any(it.adapter_id == adapter.pk for it in wanted):
            if (
                placement is None
                or placement.retired_at
                or (placement.fit and adapter.name not in loaded)
                or placement.checked_at + _PROBE_AGAIN[placement.fit] < now
            ):
                place(replica, adapter)
        elif adapter.name in loaded:
            _retire(target, placement or Placement(replica=replica, adapter=adapter))
        elif placement:
            placement.delete()


def _retire(target: Target, placement: Placement) -> None:
    """It stays until the requests that it may still be answering have ended."""
    if placement.retired_at is None:
        retired = {"retired_at": timezone.now()}
        placement.replica.placements.update_or_create(adapter=placement.adapter, defaults=retired)
    elif placement.retired_at + timedelta(seconds=settings.DRAIN_SECONDS) < timezone.now():
        if _unload(target, placement.adapter.name):
            placement.delete()


def _unload(target: Target, name: str) -> bool:
    """Unload an adapter, and tell whether that worked. If not, the next check tries again."""
    try:
        target.run(lambda client: client.unload_adapter(name), _HEALTH_SECONDS)
    except InferenceError:
        return False
    return True
