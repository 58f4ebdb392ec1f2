"""Improves a system prompt with GEPA, from the rubric's scores and reasons and reviewers' notes."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from learning.clients.inference import InferenceError
from learning.errors import UserError
from learning.rewards.grader import Grade
from learning.rewards.judge import text_to_judge
from learning.rewards.judge_client import Judge
from learning.types import Answer, Task
from learning.types.system_prompt import MAX_USES_OF_A_VARIABLE, PLACEHOLDER, placeholder

GradedAnswer = tuple[Answer, Grade]
Evaluate = Callable[[str, Sequence[Task]], list[GradedAnswer | None]]
"""Answers tasks under a system prompt. None stands where the model or the environment failed."""

MINIBATCH = 6
_EXCERPT_CHARACTERS = 1500
_REFLECTION_SECONDS = 600
# GEPA can optimise several named texts at once. This is the name of our only one.
_COMPONENT = "system prompt"
_WORST_SCORE = -1e6
_KEEP_VARIABLES = (
    "\n\nThe instruction is a template. For each request, the application replaces these "
    "placeholders by that request's own values: {}. Keep each of them exactly as it is written, "
    "and add no others."
)


@dataclass(frozen=True)
class OptimisedPrompt:
    """The best prompt, with the mean validation reward of the first prompt and of this one."""

    prompt: str
    before: float
    after: float
    prompts_tried: int
    stopped_by: str
    """The error that ended the search early, if any."""


class _GepaAdapter:
    """The methods that GEPA calls.

    GEPA swallows some errors and goes on, so the first is kept in `failure` to stop it.
    """

    propose_new_texts = None

    def __init__(
        self, evaluate: Evaluate, llm: Judge, prompt_tokens: int, variables: Sequence[str]
    ) -> None:
        self._variables = variables
        self._answer_and_grade = evaluate
        self._llm = llm
        self._prompt_tokens = prompt_tokens
        self.failure: UserError | None = None
        self.proposals = 0

    def evaluate(
        self, batch: list[Task], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        outputs = [None] * len(batch)
        try:
            prompt = with_variables(candidate[_COMPONENT], self._variables)
            results = self._answer_and_grade(prompt, batch)
            scores = _scores(results)
        except UserError as error:
            if not self.proposals:
                raise
            self.failure = self.failure or error
            # With the worst scores this prompt is not taken, and the best so far is kept.
            return EvaluationBatch(outputs, [_WORST_SCORE] * len(batch), [])
        return EvaluationBatch(outputs, scores, results if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        results = filter(None, eval_batch.trajectories)
        examples = [_reflection_example(answer, grade) for answer, grade in results]
        return {_COMPONENT: examples}

    def reflect(self, prompt: Any) -> str:
        """Send GEPA's request for a new prompt to the LLM."""
        if self._variables:
            prompt += _KEEP_VARIABLES.format(", ".join(map(placeholder, self._variables)))
        request = {
            "messages": [{"role": "user", "content": prompt}],
            "max_completion_tokens": self._prompt_tokens,
        }
        [reply] = self._llm.ask([request], lambda _, text: text, is_whole=self._is_usable)
        if isinstance(reply, str) and not self._is_usable(reply):
            reply = InferenceError(
                f"The new prompt is empty, or longer than prompt_tokens ({self._prompt_tokens:,}).",
                422,
            )
        if isinstance(reply, InferenceError):
            self.failure = reply
            raise reply
        self.proposals += 1
        return reply

    def _is_usable(self, reply: str) -> bool:
        """Tell whether a reply can be the prompt. The writer may have had room for a longer one."""
        # The writer's tokenizer is unknown, but a word takes at least one token.
        words = reply.replace("```", " ").split()
        return 0 < len(words) <= self._prompt_tokens

    def log(self, message: str) -> None:
        """Drop GEPA's messages, since they quote customers' text."""


def with_variables(prompt: str, variables: Sequence[str]) -> str:
    """Mend a rewritten prompt, so that it has all these variables and no others."""
    if not variables:
        return prompt
    uses: Counter[str] = Counter()

    def checked(match: re.Match[str]) -> str:
        name = match[1]
        uses[name] += 1
        is_allowed = name in variables and uses[name] <= MAX_USES_OF_A_VARIABLE
        return match[0] if is_allowed else f"<{name}>"

    prompt = PLACEHOLDER.sub(checked, prompt)
    lost = [f"{name}: {placeholder(name)}" for name in variables if not uses[name]]
    return "\n\n".join([prompt, *lost])


def _scores(results: list[GradedAnswer | None]) -> list[float]:
    """Return a score for each result. Raise UserError if most have no reward."""
    rewards: list[float | None] = []
    errors: list[str] = []
    for result in results:
        if result is None:
            rewards.append(None)
        else:
            _, grade = result
            rewards.append(_reward(grade))
            errors.extend(grade.errors)

    known_rewards = [reward for reward in rewards if isinstance(reward, float)]
    if 2 * len(known_rewards) < len(results):
        first_error = errors[0] if errors else ""
        raise UserError(f"Most replies could not be scored. {first_error}".strip())

    # GEPA needs a number for each task, and a judge's failure must not count as a zero.
    return [reward if isinstance(reward, float) else fmean(known_rewards) for reward in rewards]


def _reward(grade: Grade) -> float | None:
    """Return the grade's reward, lowered to -1 or less if the reply was vetoed."""
    if grade.reward is None or not grade.vetoed:
        return grade.reward
    return min(grade.reward, 0.0) - 1


def _reflection_example(answer: Answer, grade: Grade) -> dict[str, str]:
    """Return what the LLM that rewrites the prompt is told about one answer."""
    feedback = [
        f"{name}: {score.value:.2f} of 1. {score.reason}".strip()
        for name, score in grade.scores.items()
        if score.value is not None
    ]
    reference = answer.task.reference
    if reference.text:
        feedback.append(f"A right reply: {reference.text[:_EXCERPT_CHARACTERS]}")
    for note in reference.notes:
        feedback.append(f"A reviewer's note: {note[:_EXCERPT_CHARACTERS]}")

    return {
        "Input": answer.task.prompt.query[-_EXCERPT_CHARACTERS:],
        "Reply": text_to_judge(answer)[-_EXCERPT_CHARACTERS:],
        "Feedback": "\n".join(feedback),
    }


def optimise_prompt(
    *,
    prompt: str,
    tasks: Sequence[Task],
    validation: Sequence[Task],
    evaluate: Evaluate,
    llm: Judge,
    replies_left: Callable[[], int],
    prompt_tokens: int,
    variables: Sequence[str] = (),
    seed: int = 0,
) -> OptimisedPrompt:
    """Search for a better system prompt until the budget of replies is spent.

    The LLM that writes the prompts sees only `tasks`. `validation` chooses among its prompts.
    Each of them keeps the placeholders that `variables` names.
    """
    patient_llm = replace(llm, timeout_seconds=_REFLECTION_SECONDS)
    adapter: Any = _GepaAdapter(evaluate, patient_llm, prompt_tokens, variables)
    # A round tries the old and the new prompt on a minibatch, and may then validate the new one.
    replies_per_round = 2 * MINIBATCH + len(validation)

    def must_stop(gepa_state: object) -> bool:
        return bool(adapter.failure) or replies_left() < replies_per_round

    result: Any = optimize(
        {_COMPONENT: prompt},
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

    before = result.val_aggregate_scores[0]
    after = result.val_aggregate_scores[result.best_idx]
    best_prompt = with_variables(result.best_candidate[_COMPONENT], variables)
    return OptimisedPrompt(
        prompt=best_prompt if after > before else prompt,
        before=before,
        after=after,
        prompts_tried=adapter.proposals,
        stopped_by=str(adapter.failure or ""),
    )
