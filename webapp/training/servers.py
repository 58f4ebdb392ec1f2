"""Finds the servers of a run's base model, and those among them that can sample for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from django.db.models import QuerySet

from learning.clients.inference import InferenceClient, InferenceError, ServedModel, find_base_model
from learning.clients.vllm.flags import MAX_LORAS_FLAG, adapter_slots, missing_flags
from learning.errors import Paused
from learning.sampling.vllm import ServerPool
from webapp.core.jobs import State
from webapp.deployments.actions import replicas_at
from webapp.deployments.models import Adapter, Champion, Replica
from webapp.deployments.pools import pool_of
from webapp.deployments.targets import Target
from webapp.deployments.training_adapters import TRAINING_FOLDER
from webapp.projects.models import Project
from webapp.training.models import OPEN_RELEASES, Forecast, Pause, Run, TrainingJob

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Server:
    """What one replica said when the job started."""

    target: Target
    is_up: bool = False
    base: ServedModel | None = None
    """Its entry for the job's base model, or None if it does not serve that."""
    has_free_slot: bool = False
    """Whether it is a vLLM with an adapter slot to spare."""

    @property
    def on_vllm(self) -> bool:
        return self.base is not None and self.base.on_vllm


@dataclass(frozen=True)
class Servers:
    """The replicas that could serve a job's base model."""

    job: TrainingJob
    found: list[Server]
    problem: str
    """The latest error that a replica gave."""

    @property
    def has_vllm(self) -> bool:
        """Whether vLLM can sample. A run that resumes keeps the sampler with which it began."""
        if first_sampler := self.job.summary.get("rollouts"):
            return bool(first_sampler == "server")
        return any(server.has_free_slot for server in self.found)

    @property
    def context_length(self) -> int | None:
        """The replicas' shortest context. A run that resumes keeps it, and so keeps its tasks."""
        summary = self.job.summary
        has_trained = isinstance(self.job, Run) and self.job.step > 0
        if "rollouts" in summary or has_trained:
            return summary.get("served_context") or None
        return _shortest_context(self.found)

    def all_but_built_in(self) -> ServerPool:
        """Return the replicas to check. The built-in server runs the trainer's own code."""
        return self._pool([server for server in self.found if not server.target.built_in])

    def for_sampling(self) -> ServerPool:
        """Return the replicas that sample, or pause the run if none is up."""
        any_has_free_slot = any(server.has_free_slot for server in self.found)

        def samples(server: Server) -> bool:
            if not server.is_up:
                # It may come back during the run.
                return True
            if any_has_free_slot:
                return server.has_free_slot
            return server.base is not None

        chosen = [server for server in self.found if samples(server)]
        if not any(server.base for server in chosen):
            cause = self.problem or f"No replica serves {_base_model(self.job)}."
            raise Paused(Pause.SERVICE, f"Sampling is down. {cause}")
        return self._pool(chosen)

    def describe(self, pool: ServerPool | None) -> str:
        """Say who samples, in the words of the run's page."""
        if pool is None:
            return "the trainer"
        if not any(server.on_vllm for server in self.found):
            return "the model's server"
        if len(pool.replicas) == 1:
            return "vLLM"
        return f"vLLM, on {len(pool.replicas)} replicas"

    def _pool(self, servers: Sequence[Server]) -> ServerPool:
        pool = pool_of(
            targets=[server.target for server in servers],
            model=_base_model(self.job),
            folder=self.job.policy_folder,
            context_length=_shortest_context(servers),
        )

        # Runs that sample at the same time must still leave places for live requests.
        others = _other_running_runs(self.job).filter(summary__rollouts="server")
        run_count = 1 + others.count()
        replicas = [
            replace(replica, sequences=replica.sequences // run_count) for replica in pool.replicas
        ]
        return replace(pool, replicas=replicas)


def find_servers(job: TrainingJob) -> Servers:
    """Ask each of a job's replicas whether it is up, what it serves, and if it has a free slot."""
    servers = []
    problem = ""
    for replica in _replicas(job):
        try:
            target = Target.of(replica, _base_model(job))
            # A replica whose key cannot be decrypted is left out, since waiting would not help.
            _ = target.api_key
        except InferenceError as error:
            problem = str(error)
            continue

        try:
            servers.append(_inspect(job, target))
        except InferenceError as error:
            problem = str(error)
            servers.append(Server(target, is_up=False))
    return Servers(job, servers, problem)


def _base_model(job: TrainingJob) -> str:
    return job.origin[0]


def _replicas(job: TrainingJob) -> list[Replica]:
    if isinstance(job, Forecast) and job.base_model:
        return replicas_at(job.project, job.upstream)
    return list(job.parent.endpoint.replicas.all())


def _other_running_runs(job: TrainingJob) -> QuerySet[Run]:
    return Run.objects.filter(state=State.RUNNING).exclude(project=job.project)


def _shortest_context(servers: Sequence[Server]) -> int | None:
    bases = [server.base for server in servers if server.base]
    return min((base.context_length for base in bases if base.context_length), default=None)


def _inspect(job: TrainingJob, target: Target) -> Server:
    served = target.run(InferenceClient.served_models, _TIMEOUT_SECONDS)
    base = find_base_model(served, _base_model(job))
    if base is None or not base.on_vllm:
        return Server(target, is_up=True, base=base)

    # A server with fewer slots than we recommend may still have one free.
    missing = target.run(missing_flags, _TIMEOUT_SECONDS)
    takes_adapters = all(flag == MAX_LORAS_FLAG for flag in missing)
    slots = target.run(partial(adapter_slots, model=base.name), _TIMEOUT_SECONDS)
    has_free_slot = takes_adapters and _count_busy_adapters(job, served) < slots
    return Server(target, is_up=True, base=base, has_free_slot=has_free_slot)


def _count_busy_adapters(job: TrainingJob, served: Sequence[ServedModel]) -> int:
    """Count the loaded adapters that may get requests.

    vLLM swaps out those that get none, such as the previous champion's. An adapter that someone
    else has loaded counts as busy.
    """
    loaded = {model.name: Path(model.root) for model in served if model.is_adapter}
    ours = Adapter.objects.filter(name__in=loaded).values_list("name", flat=True)
    idle = set(ours) - _adapters_with_traffic()

    busy_folders = {run.policy_folder.name for run in _other_running_runs(job)}
    for name, path in loaded.items():
        job_folder = path.parent
        if job_folder.parent.name == TRAINING_FOLDER and job_folder.name not in busy_folders:
            idle.add(name)
    return len(loaded.keys() - idle)


def _adapters_with_traffic() -> set[str | None]:
    """Return the adapters' names of every champion, and of every challenger under test."""
    champions = Champion.objects.values_list("candidate__adapter__name", flat=True)
    testing = Project.objects.filter(releases__status__in=OPEN_RELEASES)
    challengers = testing.values_list("releases__challenger__adapter__name", flat=True)
    return {*champions, *challengers}
