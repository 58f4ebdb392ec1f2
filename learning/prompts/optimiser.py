"""Improves a system prompt with GEPA, from the rubric's scores and reasons and reviewers' notes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from learning.clients.inference import InferenceError
from learning.errors import UserError
from learning.rewards.grader import Grade
from learning.rewards.judge import as_judged
from learning.rewards.judge_client import Judge
from learning.types import Answer, Task

Tried = tuple[Answer, Grade] | None
"""None where the model or the environment failed."""
MINIBATCH = 6
_SHOWN = 1500
_WRITING_SECONDS = 600
_PART = "system prompt"
_WORST = -1e6


@dataclass(frozen=True)
class Optimised:
    prompt: str
    before: float
    after: float
    prompts_tried: int
    stopped_by: str


class _Adapter:
    """What GEPA calls. It swallows some errors and goes on, so the first is kept to stop it."""

    propose_new_texts = None

    def __init__(
        self, attempt: Callable[[str, Sequence[Task]], list[Tried]], llm: Judge, longest: int
    ) -> None:
        self._attempt = attempt
        self._llm = llm
        self._longest = longest
        self.failure: UserError | None = None
        self.proposals = 0

    def evaluate(
        self, batch: list[Task], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        try:
            return self._evaluate(batch, candidate, capture_traces)
        except UserError as error:
            if not self.proposals:
                raise
            # So that this prompt is not taken, and the best so far is kept.
            self.failure = self.failure or error
            return EvaluationBatch([None] * len(batch), [_WORST] * len(batch), [])

    def _evaluate(self, batch: list[Task], candidate: dict[str, str], capture_traces: bool) -> Any:
        tried = self._attempt(candidate[_PART], batch)
        rewards = [it and _reward(it[1]) for it in tried]
        known = [reward for reward in rewards if isinstance(reward, float)]
        if 2 * len(known) < len(batch):
            errors = (error for it in tried if it for error in it[1].errors)
            raise UserError(f"Most replies could not be scored. {next(errors, '')}".strip())
        # GEPA needs a number for each task, and a failed judge is no zero.
        scores = [reward if isinstance(reward, float) else fmean(known) for reward in rewards]
        return EvaluationBatch([None] * len(batch), scores, tried if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        return {
            _PART: [_lesson(*trajectory) for trajectory in eval_batch.trajectories if trajectory]
        }

    def reflect(self, prompt: Any) -> str:
        request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": self._longest}
        [reply] = self._llm.ask([request], lambda _, text: text)
        if isinstance(reply, InferenceError):
            self.failure = reply
            raise reply
        self.proposals += 1
        return reply

    def log(self, message: str) -> None:
        """GEPA's messages quote customers' text, which stays out of the logs."""


def _reward(grade: Grade) -> float | None:
    return grade.reward if grade.reward is None or not grade.vetoed else min(grade.reward, 0.0) - 1


def _lesson(answer: Answer, grade: Grade) -> dict[str, str]:
    task = answer.task
    reference = task.reference
    feedback = [
        f"{name}: {score.value:.2f} of 1. {score.reason}".strip()
        for name, score in grade.scores.items()
        if score.value is not None
    ]
    feedback += [f"A right reply: {reference.text[:_SHOWN]}"] if reference.text else []
    feedback += [f"A reviewer's note: {note[:_SHOWN]}" for note in reference.notes]
    said = as_judged(answer)[-_SHOWN:]
    return {"Input": task.prompt.query[-_SHOWN:], "Reply": said, "Feedback": "\n".join(feedback)}


def optimise_prompt(
    *,
    prompt: str,
    tasks: Sequence[Task],
    validation: Sequence[Task],
    attempt: Callable[[str, Sequence[Task]], list[Tried]],
    llm: Judge,
    replies_left: Callable[[], int],
    prompt_tokens: int,
    seed: int = 0,
) -> Optimised:
    """The writer sees only `tasks`. `validation` chooses among its prompts."""
    adapter: Any = _Adapter(attempt, replace(llm, seconds=_WRITING_SECONDS), prompt_tokens)

    def must_stop(gepa_state: object) -> bool:
        # The most that one more round can take.
        return bool(adapter.failure) or replies_left() < 2 * MINIBATCH + len(validation)

    result: Any = optimize(
        {_PART: prompt},
        list(tasks),
        list(validation),
        adapter=adapter,
        reflection_lm=adapter.reflect,
        reflection_minibatch_size=MINIBATCH,
        stop_callbacks=must_stop,
        logger=adapter,
        track_best_outputs=False,
        seed=seed,
    )
    if adapter.failure and not adapter.proposals:
        raise UserError(f"The judge's model could not write a prompt. {adapter.failure}")
    before, after = (result.val_aggregate_scores[it] for it in (0, result.best_idx))
    best = result.best_candidate[_PART] if after > before else prompt
    return Optimised(best, before, after, adapter.proposals, str(adapter.failure or ""))
