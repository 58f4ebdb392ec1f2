"""A whole run: the warm start, then GRPO, keeping the checkpoint that is best on validation."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from learning.environments.environment import Environment
from learning.errors import Paused, UserError
from learning.models import lora
from learning.models.chat import TemplateRefusal
from learning.models.policy import Policy
from learning.rewards.grader import Grader
from learning.sampling.protocol import Sampler
from learning.sampling.vllm import ServerPool, ServerSampler
from learning.training.backend_setup import backend_for, with_adapter
from learning.training.checkpoint import Checkpoint, TrainerState, load_checkpoint, save_checkpoint
from learning.training.fingerprint import write_fingerprint
from learning.training.groups import Group
from learning.training.hack_detection.detectors import Alarm, alarms, usual_sameness
from learning.training.hack_detection.suspects import suspects
from learning.training.loop import GrpoLoop, Report
from learning.training.optimiser import Optimiser
from learning.training.own_loop import OwnLoop, OwnLoopChannel
from learning.training.plan import TrainingPlan
from learning.training.rollout_collector import RolloutCollector
from learning.training.rollout_sources import RolloutSource, TaskRollouts
from learning.training.supervised import log_likelihoods
from learning.training.task_order import TaskOrder, draw_weights, uncertainty_weights
from learning.training.validation import Validator
from learning.training.warm_start import WarmStart
from learning.types import Task

_REFERENCES_COMPARED = 20_000
_MEASURED_TOGETHER = 256


@dataclass(frozen=True)
class TrainingResult:
    adapter: Path
    warm_start: Path | None
    """The checkpoint from which GRPO began, where both stages ran."""
    summary: dict[str, Any]
    flat: dict[str, int]
    """For the next run: how many of a task's latest groups in a row had no spread."""


class HackSuspected(Paused):
    def __init__(self, alarm: Alarm, groups: Sequence[Group], step: int, healthy: Path) -> None:
        super().__init__("hack", alarm.text)
        self.alarm = alarm
        self.suspects = suspects(alarm, groups)
        self.healthy_step = step
        self.healthy = healthy


class Trainer:
    def __init__(
        self,
        *,
        policy: Policy,
        parent: Path | None,
        plan: TrainingPlan,
        grader: Grader,
        report: Report,
        server: ServerPool | None = None,
        flat: dict[str, int] | None = None,
        pause_wanted: Callable[[], Paused | None] = lambda: None,
        environment: Environment | None = None,
        caller: OwnLoopChannel | None = None,
    ) -> None:
        """With a `caller`, GRPO learns from the episodes that it plays.

        With a `server`, that samples the rollouts. Call `run`, or else close the backend.
        """
        if plan.obstacle:
            raise UserError(plan.obstacle)
        self.policy = with_adapter(policy, parent, plan.config)
        self.model = self.policy.model
        self.backend = backend_for(self.policy, plan.config)
        resolved = {
            "rank": self.model.peft_config[lora.TRAINED].r,
            "token_budget": self.backend.token_budget,
        }
        self.config = plan.config.model_copy(update=resolved)
        self.plan = plan
        stop_tokens = policy.chat.stop_tokens
        self.in_process = self.backend.sampler(stop_tokens)
        self.sampler: Sampler = self.in_process
        if server:
            self.sampler = ServerSampler(server, self.model, stop_tokens)
        environment = environment or Environment()
        served_context = server.context_length if server else None
        self.collector = RolloutCollector(
            self.policy, grader, self.config, environment, served_context
        )
        self.validator = Validator(self.collector, self.sampler, self.in_process)
        self._caller = caller
        self._grader = grader
        self._report = report
        self._pause_wanted = pause_wanted
        self._flat = dict(flat or {})
        self._validation = plan.tokeniser.tasks(plan.validation_tasks)
        references = [task.reference.text for task in plan.tasks[-_REFERENCES_COMPARED:]]
        self._usual_sameness = usual_sameness([text for text in references if text is not None])

    def run(self, folder: Path) -> TrainingResult:
        """Train in `folder`, from its checkpoint if it has one."""
        with closing(self.backend):
            return self._run(folder)

    def _run(self, folder: Path) -> TrainingResult:
        file = folder / "grpo.safetensors"
        optimiser = Optimiser(self.model, self.config.rate or 0)
        if file.exists():
            state = load_checkpoint(file, self.model, optimiser)
        else:
            state = Checkpoint(self._warm_start(folder / "warm-start.safetensors"), {})
            save_checkpoint(file, state, self.model, optimiser)
        if self.config.warm_start_epochs is None:
            epochs = {"warm_start_epochs": state.progress.warm_start_epochs}
            self.config = self.config.model_copy(update=epochs)
        runs_grpo = bool(self.plan.tasks or self._caller)
        if runs_grpo:
            self._grpo(state, optimiser, file)

        progress = state.progress
        start = None
        if self.plan.examples and runs_grpo:
            start = self._export(state, 0, folder / "warm-start")
        summary = {
            "validation_tasks": len(self._validation),
            "start_score": progress.start_score,
            "best_score": progress.best_score,
            "best_step": progress.best_step,
            "steps": progress.step,
        }
        best = self._export(state, progress.best_step, folder / "best")
        return TrainingResult(best, start, self.facts | summary, progress.flat)

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "backend": self.backend.name,
            "token_budget": self.backend.token_budget,
            "first_token_budget": self.config.token_budget,
        }

    def _warm_start(self, file: Path) -> TrainerState:
        """Run the warm start, and return the progress with which GRPO begins."""

        def report(step: int, steps: int, metrics: dict[str, Any]) -> None:
            self._report("warm_start", step, steps, metrics, ())

        epochs = 0
        if self.plan.examples:
            warm_start = WarmStart(
                self.plan, self.backend, self.validator, report, self._pause_wanted
            )
            epochs = warm_start.run(file)
        score = self._validate()
        credit = np.random.default_rng(self.config.seed).random(len(self.plan.tasks))
        return TrainerState(
            start_score=score,
            best_score=score,
            warm_start_epochs=epochs,
            flat=self._flat,
            credit=credit.tolist(),
        )

    def _draws(self, state: Checkpoint) -> TaskOrder:
        tasks = self.plan.tasks
        count = (self.config.steps or 0) * self.config.tasks_per_step
        # Under the weights at GRPO's start, so that a resumed run draws as an unbroken one does.
        with lora.weights_set_to(self.model, state.earlier[0]):
            uncertainty = uncertainty_weights(tasks, count, self.likelihoods)
        weights = draw_weights(tasks, self._grader) * uncertainty
        return TaskOrder(tasks, weights, state.progress.flat, state.progress.credit)

    def likelihoods(self, tasks: Sequence[Task]) -> list[float]:
        """Return the policy's chance of each task's right reply, or else of its recorded one."""
        chances = []
        for start in range(0, len(tasks), _MEASURED_TOGETHER):
            some = tasks[start : start + _MEASURED_TOGETHER]
            examples = {}
            for position, task in enumerate(some):
                with suppress(TemplateRefusal):
                    reply = task.reference.reply or task.recorded_reply
                    examples[position] = self.plan.tokeniser.example(task.prompt, reply)
            known = np.zeros(len(some))
            known[[*examples]] = np.exp(log_likelihoods(self.backend, [*examples.values()]))
            chances += known.tolist()
        return chances

    def _grpo(self, state: Checkpoint, optimiser: Optimiser, file: Path) -> None:
        start = {"validation": state.progress.start_score}
        self._report("grpo", 0, self.config.steps or 0, start, ())
        with ThreadPoolExecutor(1) as background:
            loop = GrpoLoop(
                config=self.config,
                rubric=self._grader.rubric,
                backend=self.backend,
                optimiser=optimiser,
                source=self._source(state, background),
                validate=self._validate,
                report=self._report,
                watch=partial(self._watch, state, file.parent),
                pause_wanted=self._pause_wanted,
            )
            loop.run(state, file)

    def _source(self, state: Checkpoint, background: Executor) -> RolloutSource:
        if self._caller:
            return OwnLoop(
                self._caller,
                self.policy,
                self.sampler,
                self._grader,
                self.config,
                self.collector.context_length,
            )
        draws = self._draws(state)
        return TaskRollouts(draws, self.plan.tokeniser, self.collector, self.sampler, background)

    def _watch(self, state: Checkpoint, folder: Path, groups: Sequence[Group]) -> None:
        for alarm in alarms(
            state.progress.signals,
            usual=self._usual_sameness,
            start_score=state.progress.start_score,
            validation_tasks=len(self._validation),
        ):
            if alarm.symptom not in self.config.unwatched:
                # A checkpoint's weights sampled the step after it.
                step = max(it for it in state.earlier if it == 0 or it + 1 < alarm.since)
                raise HackSuspected(
                    alarm, groups, step, self._export(state, step, folder / "healthy")
                )

    def _validate(self) -> float | None:
        return self.validator.mean_reward(self._validation)

    def _export(self, state: Checkpoint, step: int, folder: Path) -> Path:
        lora.export(self.model, state.earlier[step], folder)
        write_fingerprint(
            self.backend,
            self.policy.chat,
            state.earlier[step],
            folder,
            four_bit=self.config.four_bit,
        )
        if template := self.policy.chat.tool_template:
            (folder / "tool_chat_template.jinja").write_text(template, "utf-8")
        return folder
