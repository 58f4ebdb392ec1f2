"""A whole run: the warm start, then GRPO, keeping the checkpoint that is best on validation."""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from learning.environments.environment import Environment
from learning.errors import Paused, UserError
from learning.models import lora
from learning.models.policy import Policy
from learning.rewards.grader import Grader
from learning.rewards.terms import LearnedTerm
from learning.sampling.protocol import Sampler
from learning.sampling.vllm import ServerPool, ServerSampler
from learning.training import learned_term_check
from learning.training.backend_setup import backend_for, with_adapter
from learning.training.checkpoint import (
    Checkpoint,
    CheckpointSaved,
    TrainerState,
    load_checkpoint,
    save_checkpoint,
)
from learning.training.fingerprint import write_fingerprint
from learning.training.groups import TokenisedTask
from learning.training.hack_detection.watch import HackWatch, sameness_of_references
from learning.training.loop import GrpoLoop, ReportStep
from learning.training.optimiser import Optimiser
from learning.training.own_loop import OwnLoop, OwnLoopChannel
from learning.training.plan import TrainingPlan
from learning.training.ranked_validation import TIE, ComparisonWithStart
from learning.training.records import LearnedTermCheck, StepMetrics, TrainingSummary
from learning.training.rollout_collector import RolloutCollector
from learning.training.rollout_sources import RolloutSource, TaskRollouts
from learning.training.scoring import UnscoredGroup
from learning.training.supervised import reply_likelihoods
from learning.training.task_order import TaskOrder, failure_weights, uncertainty_weights
from learning.training.task_usage import rubric_is_ranked, trains_on_term
from learning.training.validation import Validator
from learning.training.validation_set import all_have_right_answers
from learning.training.warm_start import WarmStart


@dataclass(frozen=True)
class TrainingResult:
    """What a finished run leaves behind."""

    adapter: Path
    warm_start: Path | None
    """The adapter from which GRPO began, where both stages ran."""
    summary: TrainingSummary
    no_spread_streaks: dict[str, int]
    """For the next run: how many of a task's latest groups in a row had no spread."""


class Trainer:
    """Puts a run's parts together, and takes it through its stages."""

    def __init__(
        self,
        *,
        policy: Policy,
        parent: Path | None,
        plan: TrainingPlan,
        grader: Grader,
        report: ReportStep,
        server: ServerPool | None = None,
        no_spread_streaks: dict[str, int] | None = None,
        pause_wanted: Callable[[], Paused | None] = lambda: None,
        environment: Environment | None = None,
        own_loop_channel: OwnLoopChannel | None = None,
        checkpoint_saved: CheckpointSaved = lambda _: None,
    ) -> None:
        """Start the backend. Afterwards call `run`, or else close the backend.

        `parent` is the folder of an adapter to go on from. With a `server`, that samples the
        rollouts. With an `own_loop_channel`, GRPO learns from the episodes that arrive on it.
        """
        if plan.obstacle:
            raise UserError(plan.obstacle)

        self.plan = plan
        self.policy = with_adapter(policy, parent, plan.config)
        self.model = self.policy.model
        self.backend = backend_for(self.policy, plan.config)
        self.config = plan.config.model_copy(
            update={
                "rank": self.model.peft_config[lora.TRAINED].r,
                "token_budget": self.backend.token_budget,
            }
        )

        stop_tokens = policy.chat.stop_tokens
        in_process_sampler = self.backend.sampler(stop_tokens)
        self.sampler: Sampler = in_process_sampler
        if server:
            self.sampler = ServerSampler(server, self.model, stop_tokens)

        self.collector = RolloutCollector(
            policy=self.policy,
            grader=grader,
            config=self.config,
            environment=environment or Environment(),
            served_context=server.context_length if server else None,
        )
        self.validator = Validator(self.collector, self.sampler, in_process_sampler)

        self._grader = grader
        # The signals that a check may add are for groups, and too costly for all recorded replies.
        self._unblended_grader = grader
        self._report = report
        self._pause_wanted = pause_wanted
        self._checkpoint_saved = checkpoint_saved
        self._own_loop_channel = own_loop_channel
        self._earlier_streaks = dict(no_spread_streaks or {})
        self._validation_tasks = plan.tokeniser.tasks(plan.validation_tasks)
        self._reference_sameness = sameness_of_references(plan.tasks)

    def run(self, folder: Path) -> TrainingResult:
        """Train in `folder`, from its checkpoint if it has one, and close the backend."""
        with closing(self.backend):
            return self._run(folder)

    def backend_summary(self) -> TrainingSummary:
        """Return the part of the summary that is known before training."""
        return TrainingSummary(
            backend=self.backend.name,
            token_budget=self.backend.token_budget,
            first_token_budget=self.config.token_budget,
        )

    def _run(self, folder: Path) -> TrainingResult:
        grpo_file = folder / "grpo.safetensors"
        optimiser = Optimiser(self.model, self.config.rate or 0, self.config.optimiser or "adam")
        if grpo_file.exists():
            checkpoint = load_checkpoint(grpo_file, self.model, optimiser)
            self._use_learned_term_as(checkpoint.state.learned_term)
        else:
            first_state = self._run_warm_start(folder / "warm-start.safetensors")
            first_state.learned_term = self._check_learned_term()
            self._use_learned_term_as(first_state.learned_term)
            self._prepare_for_grpo(first_state)
            checkpoint = Checkpoint(first_state, weights_at={})
            save_checkpoint(grpo_file, checkpoint, self.model, optimiser)
            self._checkpoint_saved(grpo_file)

        state = checkpoint.state
        resolved = {"warm_start_rate": state.warm_start_rate or self.config.warm_start_rate}
        if self.config.warm_start_epochs is None:
            resolved["warm_start_epochs"] = state.warm_start_epochs
        self.config = self.config.model_copy(update=resolved)

        warm_start_adapter = None
        if self.plan.tasks or self._own_loop_channel:
            self._run_grpo(checkpoint, optimiser, grpo_file)
            if self.plan.examples:
                warm_start_adapter = self._export(checkpoint.weights_at[0], folder / "warm-start")

        best_adapter = self._export(checkpoint.weights_at[state.best_step], folder / "best")
        return TrainingResult(
            adapter=best_adapter,
            warm_start=warm_start_adapter,
            summary=self._final_summary(state),
            no_spread_streaks=state.no_spread_streaks,
        )

    def warm_start(self) -> WarmStart:
        return WarmStart(
            plan=self.plan,
            backend=self.backend,
            validator=self.validator,
            report=self._report,
            pause_wanted=self._pause_wanted,
            checkpoint_saved=self._checkpoint_saved,
        )

    def _run_warm_start(self, file: Path) -> TrainerState:
        """Run the warm start if there are examples, and return a state with its settings."""
        epochs = 0
        rate = self.config.warm_start_rate
        if self.plan.examples:
            epochs, rate = self.warm_start().run(file)
        return TrainerState(warm_start_epochs=epochs, warm_start_rate=rate)

    @property
    def _trains_on_learned_term(self) -> bool:
        is_in_reward = trains_on_term(self._grader.rubric, LearnedTerm)
        return is_in_reward and self._grader.reward_model is not None and bool(self.plan.tasks)

    def tasks_for_learned_term(self) -> list[TokenisedTask]:
        """Return the validation tasks that measure the learned term, if there are enough."""
        tasks = [
            tokenised
            for tokenised in self._validation_tasks
            if tokenised.task.reference.reply and not tokenised.task.episode
        ]
        if not self._trains_on_learned_term or len(tasks) < learned_term_check.MIN_TASKS:
            return []
        return tasks[: learned_term_check.MAX_TASKS]

    def _check_learned_term(self) -> LearnedTermCheck | None:
        """Measure the learned term on the policy's replies, if GRPO is about to train on it."""
        if not self._trains_on_learned_term:
            return None
        tasks = self.tasks_for_learned_term()
        if not tasks:
            return LearnedTermCheck(tasks=0)

        with self.sampler.session() as sample:
            groups = self.collector.sample_for_training(tasks, sample, step=0, version=0)
        return learned_term_check.check_learned_term(self._grader, groups)

    def _use_learned_term_as(self, check: LearnedTermCheck | None) -> None:
        """Change the grader as the check found, and drop the tasks that it then cannot score."""
        self._grader = learned_term_check.checked_grader(self._grader, check)
        self.collector = replace(self.collector, grader=self._grader)
        self.validator = replace(self.validator, collector=self.collector)
        if check and check.left_out:
            self._unblended_grader = self._grader
            tasks = [task for task in self.plan.tasks if self._grader.can_reward(task)]
            self.plan = replace(self.plan, tasks=tasks)

    def _prepare_for_grpo(self, state: TrainerState) -> None:
        """Give the state its first validation score, and the order in which tasks are drawn."""
        score = TIE if self.validates_by_comparison else self._mean_validation_reward()
        state.start_score = score
        state.best_score = score

        rng = np.random.default_rng(self.config.seed)
        state.no_spread_streaks = self._earlier_streaks
        state.draw_progress = rng.random(len(self.plan.tasks)).tolist()

    def _run_grpo(self, checkpoint: Checkpoint, optimiser: Optimiser, file: Path) -> None:
        start_metrics = StepMetrics(validation=checkpoint.state.start_score)
        self._report("grpo", 0, self.config.steps or 0, start_metrics, ())

        watch = HackWatch(
            checkpoint=checkpoint,
            reference_sameness=self._reference_sameness,
            validation_tasks=len(self._validation_tasks),
            unwatched=self.config.unwatched,
            export=partial(self._export, folder=file.parent / "healthy"),
        )
        with ThreadPoolExecutor(1) as background:
            loop = GrpoLoop(
                config=self.config,
                rubric=self._grader.rubric,
                backend=self.backend,
                optimiser=optimiser,
                source=self._rollout_source(checkpoint, background),
                validate=self._validation(checkpoint),
                report=self._report,
                check_for_hacks=watch.check,
                pause_wanted=self._pause_wanted,
                checkpoint_saved=self._checkpoint_saved,
            )
            loop.run(checkpoint, file)

    def _rollout_source(self, checkpoint: Checkpoint, background: Executor) -> RolloutSource:
        if self._own_loop_channel:
            return OwnLoop(
                channel=self._own_loop_channel,
                policy=self.policy,
                sampler=self.sampler,
                grader=self._grader,
                config=self.config,
                context_length=self.collector.context_length,
            )
        return TaskRollouts(
            task_order=self._task_order(checkpoint),
            tokeniser=self.plan.tokeniser,
            collector=self.collector,
            sampler=self.sampler,
            background=background,
        )

    def _task_order(self, checkpoint: Checkpoint) -> TaskOrder:
        tasks = self.plan.tasks
        draws = (self.config.steps or 0) * self.config.tasks_per_step
        # These are the weights at GRPO's start, so a resumed run draws as an unbroken one does.
        with lora.weights_set_to(self.model, checkpoint.weights_at[0]):
            likelihoods = partial(reply_likelihoods, self.backend, self.plan.tokeniser)
            uncertainty = uncertainty_weights(tasks, draws, likelihoods)

        return TaskOrder(
            tasks,
            weights=failure_weights(tasks, self._unblended_grader) * uncertainty,
            no_spread_streaks=checkpoint.state.no_spread_streaks,
            progress=checkpoint.state.draw_progress,
        )

    @property
    def validates_by_comparison(self) -> bool:
        """Say whether validation has the judge compare replies with the starting policy's."""
        is_ranked = rubric_is_ranked(self._grader.rubric) and bool(self.plan.tasks)
        return is_ranked and not all_have_right_answers(self.plan.validation_tasks)

    def _validation(self, checkpoint: Checkpoint) -> Callable[[], float | None]:
        """Return the function that gives the present policy's validation score."""
        if not self.validates_by_comparison:
            return self._mean_validation_reward
        sample = partial(self.validator.sample, self._validation_tasks)

        def sample_at_start() -> list[UnscoredGroup]:
            with lora.weights_set_to(self.model, checkpoint.weights_at[0]):
                return sample()

        return ComparisonWithStart(self._grader, self.config, sample, sample_at_start).win_rate

    def _mean_validation_reward(self) -> float | None:
        return self.validator.mean_reward(self._validation_tasks)

    def _export(self, weights: lora.Weights, folder: Path) -> Path:
        """Write these weights as an adapter that a server can load, and return its folder."""
        chat = self.policy.chat
        lora.export(self.model, weights, folder)
        write_fingerprint(self.backend, chat, weights, folder, four_bit=self.config.four_bit)
        if template := chat.tool_template:
            (folder / "tool_chat_template.jinja").write_text(template, "utf-8")
        return folder

    def _final_summary(self, state: TrainerState) -> TrainingSummary:
        summary = self.backend_summary()
        summary.validation_tasks = len(self._validation_tasks)
        summary.start_score = state.start_score
        summary.best_score = state.best_score
        summary.best_step = state.best_step
        summary.steps = state.step
        summary.stopped_early = bool(self.plan.tasks) and state.step < (self.config.steps or 0)
        summary.validates_by_comparison = self.validates_by_comparison
        summary.learned_term = state.learned_term
        return summary
