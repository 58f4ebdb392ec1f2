"""A whole run: the warm start, then GRPO, keeping the checkpoint that is best on validation."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learning.environment.world import Environment
from learning.errors import Paused, UserError
from learning.hardware import return_freed_memory
from learning.models import lora
from learning.models.chat import TemplateRefusal
from learning.models.policy import Policy
from learning.rewards.rubric import Grader
from learning.rollout.decoder import fits_the_tree
from learning.rollout.fingerprint import write_fingerprint
from learning.rollout.remote import RemoteSampler
from learning.training.checkpoint import Checkpoint, Progress, load_checkpoint, save_checkpoint
from learning.training.draws import Draws, draw_weights, uncertainty_weights
from learning.training.figures import figures_of
from learning.training.groups import Group, Prompted
from learning.training.optimiser import Optimiser
from learning.training.own_loop import Caller, OwnLoop
from learning.training.plan import TrainingPlan
from learning.training.ranks import started_ranks
from learning.training.stepper import Batch, Stepper
from learning.training.warm_start import WarmStart
from learning.types import Task
from learning.watch.detectors import REMEMBERED, WINDOW, Alarm, alarms, usual_sameness
from learning.watch.signals import signals_of
from learning.watch.suspects import suspects

Report = Callable[[str, int, int, dict[str, Any], Sequence[Group]], None]
"""Takes the stage, the step, the stage's number of steps, and the step's figures and groups."""

_REFERENCES_COMPARED = 20_000
_MEASURED_TOGETHER = 256


@dataclass(frozen=True)
class Outcome:
    adapter: Path
    warm_start: Path | None
    """The checkpoint from which GRPO began, where both stages ran."""
    summary: dict[str, Any]
    flat: dict[str, int]
    """For the next run: how many of a task's latest groups in a row had no spread."""


class HackSuspected(Paused):
    def __init__(self, alarm: Alarm, groups: Sequence[Group], step: int, healthy: Path) -> None:
        super().__init__("hack", alarm.text)
        self.alarm, self.suspects = alarm, suspects(alarm, groups)
        self.healthy_step, self.healthy = step, healthy


class Trainer:
    def __init__(
        self,
        *,
        policy: Policy,
        parent: Path | None,
        plan: TrainingPlan,
        grader: Grader,
        report: Report,
        remote: RemoteSampler | None = None,
        flat: dict[str, int] | None = None,
        pause_wanted: Callable[[], Paused | None] = lambda: None,
        environment: Environment | None = None,
        caller: Caller | None = None,
    ) -> None:
        """With a `caller`, GRPO learns from the episodes that it plays."""
        if plan.obstacle:
            raise UserError(plan.obstacle)
        torch.manual_seed(plan.config.seed)
        self.model = (
            lora.load_adapter(policy.model, parent, trainable=True)
            if parent
            else lora.new_adapter(policy.model, plan.config.rank)
        )
        rank = self.model.peft_config[lora.TRAINED].r
        self.config = plan.config.model_copy(update={"rank": rank})
        self.plan = plan
        self._policy = replace(policy, model=self.model)
        self.stepper = Stepper(self._policy, grader, self.config, remote, environment)
        self._own_loop = caller and OwnLoop(caller, self._policy, self.stepper, grader, self.config)
        self._grader = grader
        self._report = report
        self._pause_wanted = pause_wanted
        self._flat = dict(flat or {})
        self._validation = plan.tokeniser.tasks(plan.validation_tasks)
        references = [task.reference.text for task in plan.tasks[-_REFERENCES_COMPARED:]]
        self._usual_sameness = usual_sameness([text for text in references if text is not None])

    def run(self, folder: Path) -> Outcome:
        """Train in `folder`, from its checkpoint if it has one."""
        file = folder / "grpo.safetensors"
        optimiser = Optimiser(self.model, self.config.rate or 0)
        runs_grpo = bool(self.plan.tasks or self._own_loop)
        with started_ranks(self._policy, self.config.ranks) as self.stepper.attempter.ranks:
            if file.exists():
                state = load_checkpoint(file, self.model, optimiser)
            else:
                state = Checkpoint(self._warm_start(folder / "warm-start.safetensors"), {})
                save_checkpoint(file, state, self.model, optimiser)
            if self.config.warm_start_epochs is None:
                epochs = {"warm_start_epochs": state.progress.warm_start_epochs}
                self.config = self.config.model_copy(update=epochs)
            if runs_grpo:
                with ThreadPoolExecutor(1) as background:
                    self._grpo(state, optimiser, file, background)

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
        return Outcome(best, start, self.facts | summary, progress.flat)

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "padded": not fits_the_tree(self.model.config),
            "token_budget": self.stepper.budget.tokens,
        }

    def _warm_start(self, file: Path) -> Progress:
        """Run the warm start, and return the progress with which GRPO begins."""

        def report(step: int, steps: int, metrics: dict[str, Any]) -> None:
            self._report("warm_start", step, steps, metrics, ())

        epochs = 0
        if self.plan.examples:
            warm_start = WarmStart(self.plan, self.model, self.stepper, report, self._pause_wanted)
            epochs = warm_start.run(file)
        score = self._validate()
        credit = np.random.default_rng(self.config.seed).random(len(self.plan.tasks))
        return Progress(
            start_score=score,
            best_score=score,
            warm_start_epochs=epochs,
            flat=self._flat,
            credit=credit.tolist(),
        )

    def _draws(self, state: Checkpoint) -> Draws:
        tasks = self.plan.tasks
        count = (self.config.steps or 0) * self.config.tasks_per_step
        # Under the weights at GRPO's start, so that a resumed run draws as an unbroken one does.
        with lora.weights_set_to(self.model, state.earlier[0]):
            uncertainty = uncertainty_weights(tasks, count, self.likelihoods)
        weights = draw_weights(tasks, self._grader) * uncertainty
        return Draws(tasks, weights, state.progress.flat, state.progress.credit)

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
            known[[*examples]] = np.exp(self.stepper.log_likelihoods([*examples.values()]))
            chances += known.tolist()
        return chances

    def _grpo(
        self, state: Checkpoint, optimiser: Optimiser, file: Path, background: ThreadPoolExecutor
    ) -> None:
        config, stepper, progress = self.config, self.stepper, state.progress
        steps, size, start = config.steps or 0, config.tasks_per_step, state.earlier[0]
        self._report("grpo", 0, steps, {"validation": progress.start_score}, ())
        draws = self._draws(state)

        def draw() -> list[Prompted]:
            return self.plan.tokeniser.tasks(draws.next(size))

        ahead: Future[Batch] | None = None
        for step in range(progress.step + 1, steps + 1):
            started = time.perf_counter()
            if self._own_loop:
                if (batch := self._own_loop.batch_for(step)) is None:
                    return
            else:
                pending = ahead.result if ahead else stepper.begin(draw(), step, step - 1)
                draws.note((batch := pending()).groups)
            figures = figures_of(batch.groups)
            if batch.published:
                figures["mismatch"] = stepper.mismatch(batch, batch.published)
            validating, pause = (
                step % config.validate_every == 0 or step == steps,
                self._pause_wanted(),
            )
            ahead = None
            # Not across a checkpoint, so that a resumed run samples as an unbroken one does.
            if config.overlap and not (validating or pause):
                ahead = background.submit(stepper.begin(draw(), step + 1, step - 1))
            stepper.learn(batch, optimiser, step, start)
            batch.sampled = None
            figures["tokens_per_second"] = figures["tokens"] / (time.perf_counter() - started)

            signals = signals_of(step, batch.groups, self._grader.rubric)
            if validating:
                figures["kl"] = stepper.divergence(batch, start)
                figures["validation"] = signals.validation = self._validate()
            figures["seconds"] = time.perf_counter() - started
            self._report("grpo", step, steps, figures, batch.groups)
            progress.signals.append(signals)
            del progress.signals[WINDOW:-REMEMBERED]
            self._watch(state, batch.groups, file.parent)

            if validating or pause:
                progress.step, score = step, signals.validation
                if progress.best_score is None or (
                    score is not None and score >= progress.best_score
                ):
                    progress.best_score, progress.best_step = score, step
                save_checkpoint(file, state, self.model, optimiser)
            if pause and step < steps:
                raise pause

    def _watch(self, state: Checkpoint, groups: Sequence[Group], folder: Path) -> None:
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
        return_freed_memory()
        return self.stepper.validate(self._validation)

    def _export(self, state: Checkpoint, step: int, folder: Path) -> Path:
        lora.export(self.model, state.earlier[step], folder)
        write_fingerprint(self.model, self._policy.chat, state.earlier[step], folder)
        if template := self._policy.chat.tool_template:
            (folder / "tool_chat_template.jinja").write_text(template, "utf-8")
        return folder
