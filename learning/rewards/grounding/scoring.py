"""Sends each reply to the check that suits its task, and batches the entailment model's work."""

from collections.abc import Sequence

from learning.rewards.grounding.context import Context
from learning.rewards.grounding.expectations import Expected, asks_for_a_class, expected_of
from learning.rewards.grounding.prose import ProseCheck
from learning.rewards.grounding.sources import Sources
from learning.rewards.grounding.structured import score_calls, score_json
from learning.rewards.meaning import Entailment
from learning.rewards.meaning.json_replies import is_json
from learning.rewards.meaning.labels import is_label, is_offered
from learning.rewards.score import Score, mean_of
from learning.types import Answer, Message, Prompt, Reply, Task, text_of


def score_grounded(answers: Sequence[Answer], entailment: Entailment | None) -> list[Score]:
    """Score each answer from 0 to 1, or give no score where its prompt could not support it.

    Only free text that draws on a document reaches `entailment`. With None in its place, such
    text is judged by its words alone.
    """
    reader = _Reader()
    checks_by_answer = [reader.check(answer) for answer in answers]

    pairs = []
    for checks in checks_by_answer:
        for check in checks:
            if isinstance(check, ProseCheck):
                pairs += check.pairs

    inferences = {}
    if entailment and pairs:
        distinct_pairs = list(dict.fromkeys(pairs))
        inferences = dict(zip(distinct_pairs, entailment(distinct_pairs), strict=True))

    scores = []
    for checks in checks_by_answer:
        parts = [
            check.score(inferences) if isinstance(check, ProseCheck) else check for check in checks
        ]
        scores.append(mean_of(parts))
    return scores


class _Reader:
    """Reads a batch of answers, and indexes each context once for all that share it."""

    def __init__(self) -> None:
        self._contexts: dict[tuple[str, ...], Context] = {}

    def check(self, answer: Answer) -> list[Score | ProseCheck]:
        """Check a reply. In an episode, check each turn that calls tools, and the final reply."""
        task = answer.task
        messages = task.prompt.messages
        if answer.trajectory is None:
            return [self._check_turn(task, messages, answer.reply)]

        checks = []
        for message in answer.trajectory.steps:
            if message.get("tool_calls"):
                checks.append(self._check_turn(task, messages, Reply.of(message)))
            messages = [*messages, message]
        if answer.reply.content:
            checks.append(self._check_turn(task, messages, answer.reply))
        return checks or [Score(0.0, "It does nothing.")]

    def _check_turn(self, task: Task, messages: list[Message], reply: Reply) -> Score | ProseCheck:
        prompt = task.prompt
        if reply.malformed:
            return Score(0.0, "It has a tool call that cannot be read.")
        if reply.calls:
            return score_calls(reply.calls, prompt, Sources.of(messages, self._context))

        text = reply.content.strip()
        recorded = task.recorded_reply
        expected = expected_of(task, messages)
        # Where production's reply is not known, only the reply itself shows what kind it is.
        seems_json = not recorded.text and is_json(text)
        if seems_json and asks_for_a_class(messages):
            return Score()
        if expected == Expected.JSON or seems_json:
            return score_json(reply, task, Sources.of(messages, self._context))
        if not text and (expected == Expected.PROSE or recorded.calls):
            return Score(0.0, "The reply is empty.")
        if expected == Expected.OTHER or _is_class_label(text, prompt, recorded):
            return Score()

        # The assistant's earlier claims are no evidence for its later ones.
        texts = [text_of(message) for message in messages if message["role"] != "assistant"]
        return ProseCheck.of(text, recorded.content, self._context(texts))

    def _context(self, texts: Sequence[str]) -> Context:
        key = tuple(texts)
        if key not in self._contexts:
            self._contexts[key] = Context(texts)
        return self._contexts[key]


def _is_class_label(text: str, prompt: Prompt, recorded: Reply) -> bool:
    """Say whether a reply is a label. Where production wrote prose, a few words are only terse."""
    if not is_label(text, prompt):
        return False
    return not recorded.content or is_offered(text, prompt)
