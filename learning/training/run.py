"""A whole run: the warm start, then GRPO, keeping the checkpoint that is best on validation."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learning.conversation import Task
from learning.errors import UserError
from learning.hardware import return_freed_memory
from learning.rewards.rubric import Grader
from learning.rewards.terms import ANY_TASK, LearnedTerm
from learning.rollout import lora
from learning.rollout.policy import Policy
from learning.rollout.sampler import Generation
from learning.training import grpo
from learning.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from learning.training.config import TrainingConfig
from learning.training.dataset import Derived, Prompted, draw_order, draw_weights, tokenise
from learning.training.logprobs import Example
from learning.training.optimiser import Optimiser
from learning.training.warm_start import default_epochs, warm_start

Report = Callable[[str, int, int, dict[str, Any]], None]
"""Takes the stage, the step, the stage's number of steps, and the step's figures."""


@dataclass(frozen=True)
class Outcome:
    adapter: Path
    warm_start: Path | None
    """The checkpoint from which GRPO began, where both stages ran."""
    config: TrainingConfig
    task_ids: list[str]
    summary: dict[str, Any]


class Trainer:
    def __init__(
        self,
        *,
        policy: Policy,
        parent: Path | None,
        tasks: Sequence[Task],
        validation: Sequence[Task],
        grader: Grader,
        config: TrainingConfig,
        report: Report,
    ) -> None:
        self._items = tokenise(policy, tasks, config)
        if not self._items:
            raise UserError(
                f"No training task fits the chat template and {config.max_prompt_tokens} tokens."
            )
        self._unusable = len(tasks) - len(self._items)
        self._derived = Derived.resolve(config, policy, grader, tasks)
        torch.manual_seed(config.seed)
        model = (
            lora.load_adapter(policy.model, parent, trainable=True)
            if parent
            else lora.new_adapter(policy.model, config.rank)
        )
        rank = model.peft_config[lora.TRAINED].r
        self._config = config.model_copy(update=asdict(self._derived) | {"rank": rank})
        self._policy, self._model = replace(policy, model=model), model
        self._grader, self._report = grader, report
        referenced_first = sorted(validation, key=lambda task: task.reference is None)
        checked = [task for task in referenced_first if self._can_score(task)]
        self._validation = tokenise(policy, checked[: config.validation_tasks], config)

    def run(self, folder: Path, supervised: set[str]) -> Outcome:
        """Train in `folder`, from its checkpoint if any. `supervised` are the warm start's ids."""
        taught = [item for item in self._items if item.task.id in supervised]
        epochs = self._config.warm_start_epochs
        if epochs is None:
            epochs = default_epochs(len(taught), self._config.warm_start_batch) if taught else 0
        taught = taught if epochs else []
        config = self._config = self._config.model_copy(update={"warm_start_epochs": epochs})
        model = self._model
        practised = [i for i in self._items if self._derived.steps and self._can_score(i.task)]
        if not taught and not practised:
            raise UserError(
                "There is nothing to learn from: correct some replies or flag them good, or add a "
                "check or judge term with the role reward."
            )

        checkpoint = folder / "checkpoint.safetensors"
        optimiser = Optimiser(model, self._derived.rate, self._derived.steps)
        if checkpoint.exists():
            progress = load_checkpoint(checkpoint, model, optimiser)
        else:
            score = self._warm_start(taught) if taught else self._validate()
            progress = Progress(lora.snapshot(model), lora.snapshot(model), score, score)
            save_checkpoint(checkpoint, progress, model, optimiser)
        if practised:
            self._grpo(practised, progress, optimiser, checkpoint)

        start = None
        if taught and practised:
            start = self._export(progress.start, folder / "warm-start")
        summary = {
            "unusable": self._unusable,
            "supervised": len(taught),
            "validation_tasks": len(self._validation),
            "start_score": progress.start_score,
            "best_score": progress.best_score,
            "best_step": progress.best_step,
            "steps": progress.step,
        }
        used = sorted({item.task.id for item in taught + practised})
        return Outcome(self._export(progress.best, folder / "best"), start, config, used, summary)

    def _warm_start(self, items: list[Prompted]) -> float | None:
        chat, config = self._policy.chat, self._config
        examples = [Example(item.tokens, chat.reply(item.task.reference or "")) for item in items]
        losses = warm_start(self._model, examples, config, self._derived.warm_start_rate)
        for step, steps, loss in losses:
            self._report("warm_start", step, steps, {"loss": loss})
        return self._validate()

    def _grpo(
        self, items: list[Prompted], progress: Progress, optimiser: Optimiser, checkpoint: Path
    ) -> None:
        config, size = self._config, min(self._config.tasks_per_step, len(items))
        weights = draw_weights([item.task for item in items], self._grader)
        order = draw_order(weights, self._derived.steps * size, np.random.default_rng(config.seed))
        anchor = progress.start if config.kl_weight else None
        self._report("grpo", 0, self._derived.steps, {"validation": progress.start_score})

        for step in range(progress.step + 1, self._derived.steps + 1):
            batch = [items[i] for i in order[(step - 1) * size : step * size]]
            generations = [
                Generation(
                    item.tokens,
                    self._derived.max_new_tokens,
                    count=self._derived.group_size,
                    rng=np.random.default_rng([config.seed, step, position]),
                    policy_version=step - 1,
                )
                for position, item in enumerate(batch)
            ]
            groups = grpo.sample_groups(self._policy, self._grader, batch, generations)
            lessons = [grpo.lessons_from(*pair, config) for pair in zip(batch, groups, strict=True)]
            figures = asdict(grpo.summarise(groups, skipped=lessons.count([])))
            figures["sample"] = self._sample(batch, groups)
            if any(lessons):
                flat = [lesson for group in lessons for lesson in group]
                grpo.accumulate_gradients(self._model, flat, config, anchor)
                optimiser.update(step)

            if step % config.validate_every == 0 or step == self._derived.steps:
                score = figures["validation"] = self._validate()
                progress.step = step
                if progress.best_score is None or (
                    score is not None and score >= progress.best_score
                ):
                    progress.best = lora.snapshot(self._model)
                    progress.best_score, progress.best_step = score, step
                save_checkpoint(checkpoint, progress, self._model, optimiser)
            self._report("grpo", step, self._derived.steps, figures)

    def _sample(self, batch: list[Prompted], groups: list[grpo.Group]) -> dict[str, Any]:
        """The commonest replies of the step's most varied group."""
        item, group = max(zip(batch, groups, strict=True), key=lambda pair: len(pair[1]))
        common = sorted((rollout for rollout, _ in group), key=lambda it: -it.count)[:8]
        replies = dict.fromkeys(self._policy.chat.text(it.tokens) for it in common)
        task = item.task
        return {
            "messages": task.prompt.messages,
            "reference": task.reference,
            "replies": [*replies],
        }

    def _validate(self) -> float | None:
        """The mean reward of greedy replies. A vetoed or cut-off reply earns nothing."""
        limit = self._derived.max_new_tokens
        return_freed_memory()
        generations = [Generation(item.tokens, limit, temperature=0) for item in self._validation]
        groups = grpo.sample_groups(self._policy, self._grader, self._validation, generations)
        rewards = [
            grade.reward if rollout.finished and not grade.vetoed else min(0.0, grade.reward)
            for [(rollout, grade)] in groups
            if grade.reward is not None
        ]
        return float(np.mean(rewards)) if rewards else None

    def _can_score(self, task: Task) -> bool:
        def applies(term: object) -> bool:
            if isinstance(term, LearnedTerm):
                stands_back = term.only_without_reference and task.reference is not None
                return self._grader.reward_model is not None and not stands_back
            return isinstance(term, ANY_TASK) or task.reference is not None

        return any(applies(term) for term in self._grader.rubric.terms if term.role == "reward")

    def _export(self, weights: dict[str, torch.Tensor], folder: Path) -> Path:
        shutil.rmtree(folder, ignore_errors=True)
        lora.restore(self._model, weights)
        self._model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)
        return folder
