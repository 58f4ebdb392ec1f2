"""Finds the servers of a run's base model, and those among them that have room to sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from learning.clients.inference import InferenceClient, InferenceError, ServedModel, find_base_model
from learning.clients.vllm.flags import MAX_LORAS_FLAG, adapter_slots, missing_flags
from learning.errors import Paused
from learning.sampling.vllm import ServerPool
from webapp.core.jobs import State
from webapp.deployments.actions import replicas_at
from webapp.deployments.models import Adapter, Champion, Replica
from webapp.deployments.pools import pool_of
from webapp.deployments.targets import Target
from webapp.projects.models import Project
from webapp.training.models import Forecast, Pause, Run, TrainingJob

_SECONDS = 30
OPEN_RELEASES = ("offline", "shadow", "live", "passed")
"""The statuses in which a challenger gets requests. Releases are a later stage than training."""


@dataclass(frozen=True)
class Server:
    target: Target
    is_up: bool = False
    base: ServedModel | None = None
    """None unless it serves the run's base model."""
    has_free_slot: bool = False
    """Only a vLLM is asked."""

    @property
    def on_vllm(self) -> bool:
        return bool(self.base and self.base.on_vllm)


@dataclass(frozen=True)
class Servers:
    job: TrainingJob
    found: list[Server]
    problem: str
    """Why a replica is not among them."""

    @property
    def has_vllm(self) -> bool:
        """A run that goes on keeps the sampler with which it began."""
        if began_with := self.job.summary.get("rollouts"):
            return bool(began_with == "server")
        return any(server.has_free_slot for server in self.found)

    @property
    def context_length(self) -> int | None:
        """The shortest of the replicas'. A run that goes on keeps it, and so keeps its tasks."""
        if "rollouts" in self.job.summary or (isinstance(self.job, Run) and self.job.step):
            return self.job.summary.get("served_context") or None
        return _shortest_context(self.found)

    def all_but_built_in(self) -> ServerPool:
        return self._pool([server for server in self.found if not server.target.built_in])

    def for_sampling(self) -> ServerPool:
        """One that is down may come back. One with no free slot is used only if none has one."""
        has_room = any(server.has_free_slot for server in self.found)
        chosen = [
            server
            for server in self.found
            if not server.is_up or (server.has_free_slot if has_room else server.base)
        ]
        if not any(server.base for server in chosen):
            cause = self.problem or f"No replica serves {self.job.origin[0]}."
            raise Paused(Pause.SERVICE, f"Sampling is down. {cause}")
        return self._pool(chosen)

    def describe(self, pool: ServerPool | None) -> str:
        """Say who samples, in the words of the run's page."""
        if pool is None:
            return "the trainer"
        if not any(server.on_vllm for server in self.found):
            return "the model's server"
        count = len(pool.replicas)
        return "vLLM" if count == 1 else f"vLLM, on {count} replicas"

    def _pool(self, servers: Sequence[Server]) -> ServerPool:
        targets = [server.target for server in servers]
        folder = self.job.policy_folder
        pool = pool_of(targets, self.job.origin[0], folder, _shortest_context(servers))
        # Runs that sample at the same time must still leave places for live requests.
        sampling = Run.objects.filter(state=State.RUNNING, summary__rollouts="server")
        runs = 1 + sampling.exclude(project=self.job.project).count()
        shares = [replace(own, sequences=own.sequences // runs) for own in pool.replicas]
        return replace(pool, replicas=shares)


def _shortest_context(servers: Sequence[Server]) -> int | None:
    lengths = [server.base.context_length for server in servers if server.base]
    return min(filter(None, lengths), default=None)


def find_servers(job: TrainingJob) -> Servers:
    model = job.origin[0]
    found = []
    problem = ""
    for replica in _replicas(job):
        try:
            target = Target.of(replica, model)
            _ = target.api_key
        except InferenceError as error:
            problem = str(error)
            continue
        try:
            found.append(_examine(job, target))
        except InferenceError as error:
            problem = str(error)
            found.append(Server(target))
    return Servers(job, found, problem)


def _replicas(job: TrainingJob) -> list[Replica]:
    if isinstance(job, Forecast) and job.base_model:
        return replicas_at(job.project, job.upstream)
    return list(job.parent.endpoint.replicas.all())


def _examine(job: TrainingJob, target: Target) -> Server:
    served = target.run(InferenceClient.served_models, _SECONDS)
    base = find_base_model(served, job.origin[0])
    if base is None or not base.on_vllm:
        return Server(target, is_up=True, base=base)
    takes_adapters = set(target.run(missing_flags, _SECONDS)) <= {MAX_LORAS_FLAG}
    slots = target.run(lambda client: adapter_slots(client, base.name), _SECONDS)
    has_free_slot = takes_adapters and _adapters_in_use(job, served) < slots
    return Server(target, is_up=True, base=base, has_free_slot=has_free_slot)


def _adapters_in_use(job: TrainingJob, served: Sequence[ServedModel]) -> int:
    """vLLM swaps out those that get no requests, such as the champion before this one."""
    loaded = {model.name: Path(model.root) for model in served if model.is_adapter}
    known = set(Adapter.objects.filter(name__in=loaded).values_list("name", flat=True))
    champions = Champion.objects.values_list("candidate__adapter__name", flat=True)
    testing = Project.objects.filter(releases__status__in=OPEN_RELEASES)
    challengers = testing.values_list("releases__challenger__adapter__name", flat=True)
    idle = known - {*champions, *challengers}

    others = Run.objects.filter(state=State.RUNNING).exclude(project=job.project)
    training = {run.policy_folder.name for run in others}
    for name, path in loaded.items():
        if path.parent.parent.name == ".training" and path.parent.name not in training:
            idle.add(name)
    return len(loaded.keys() - idle)
