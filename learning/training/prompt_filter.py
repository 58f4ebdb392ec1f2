"""Finds out which tasks and examples fit a model, while tokenising few of their prompts."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from learning.datasets.coverage import Reason
from learning.models.chat import TemplateRefusal
from learning.training.tokenising import Tokeniser
from learning.types import Message, Prompt, Reply, SftExample, Task

TaskOrExample = TypeVar("TaskOrExample", Task, SftExample)


@dataclass
class PromptFilter:
    """Keeps the prompts and replies that the chat template accepts, and the limits allow."""

    tokeniser: Tokeniser
    max_prompt_tokens: int
    context_length: int

    longest: int = 0
    """The tokens of the longest prompt that fits."""
    too_long: list[int] = field(default_factory=list)
    """The lengths of the prompts that were measured and do not fit."""
    refusal: str = ""
    """The latest cause that the template gave for refusing something."""
    left_out: dict[str, Reason] = field(default_factory=dict)
    """Why `keep_fitting` left out a task or an example, by its id."""
    _unfit_prompts: dict[tuple[int, int], Reason] = field(default_factory=dict)

    def measure(self, prompts: Iterable[Prompt]) -> None:
        """Measure a few prompts of each conversation. Call it once, before `keep_fitting`."""
        conversations = defaultdict[int, dict[int, Prompt]](dict)
        for prompt in prompts:
            conversations[id(prompt.conversation)][prompt.turn] = prompt

        for by_turn in conversations.values():
            in_order = [by_turn[turn] for turn in sorted(by_turn)]
            self._measure_conversation(in_order)

    def keep_fitting(self, items: Sequence[TaskOrExample]) -> list[TaskOrExample]:
        """Return the items that fit, and note in `left_out` why the others do not."""
        fitting = []
        for item in items:
            reply = item.reference.reply if isinstance(item, Task) else item.reply
            if reason := self._why_unfit(item.prompt, reply):
                self.left_out[item.id] = reason
            else:
                fitting.append(item)
        return fitting

    def _why_unfit(self, prompt: Prompt, reply: Reply | None) -> Reason | None:
        """Say why this prompt, with this right reply, cannot be trained on."""
        reason = self._unfit_prompts.get(_key(prompt))
        if reason or reply is None:
            return reason

        try:
            length = len(self.tokeniser.reply(prompt, reply))
            # A reply that fits after the longest prompt fits after any.
            if self.longest + length > self.context_length:
                length += len(self.tokeniser.prompt(prompt))
        except TemplateRefusal as refusal:
            self.refusal = str(refusal)
            return Reason.REFUSED

        if length > self.context_length:
            return Reason.TOO_LONG
        return None

    def _measure_conversation(self, prompts: Sequence[Prompt]) -> None:
        first_question = _first_user_position(prompts[0].conversation.messages)
        later_prompts = []
        for prompt in prompts:
            if prompt.turn > first_question:
                later_prompts.append(prompt)
            # Some templates refuse a prompt that has no user message yet.
            elif reason := self._measure(prompt):
                self._unfit_prompts[_key(prompt)] = reason

        for stretch in _growing_stretches(later_prompts):
            self._measure_growing(stretch)

    def _measure_growing(self, prompts: Sequence[Prompt]) -> None:
        """Bisect for the first prompt that does not fit. Each one holds all those before it."""

        def is_unfit(prompt: Prompt) -> bool:
            return self._measure(prompt) is not None

        if not is_unfit(prompts[-1]):
            return

        first_unfit = bisect_left(prompts, True, key=is_unfit)
        reason = self._measure(prompts[first_unfit]) or Reason.TOO_LONG
        for prompt in prompts[first_unfit:]:
            self._unfit_prompts[_key(prompt)] = reason

    def _measure(self, prompt: Prompt) -> Reason | None:
        """Tokenise one prompt, and return why it does not fit, or None if it does."""
        try:
            length = len(self.tokeniser.prompt(prompt))
        except TemplateRefusal as refusal:
            self.refusal = str(refusal)
            return Reason.REFUSED

        if length > self.max_prompt_tokens:
            self.too_long.append(length)
            return Reason.TOO_LONG
        self.longest = max(self.longest, length)
        return None


def _key(prompt: Prompt) -> tuple[int, int]:
    return id(prompt.conversation), prompt.turn


def _first_user_position(messages: Sequence[Message]) -> int:
    for position, message in enumerate(messages):
        if message["role"] == "user":
            return position
    return 0


def _growing_stretches(prompts: Iterable[Prompt]) -> Iterator[list[Prompt]]:
    """Split one conversation's prompts wherever the next one may be shorter."""
    stretch: list[Prompt] = []
    for prompt in prompts:
        if stretch and _may_lose_reasoning(stretch[-1], prompt):
            yield stretch
            stretch = []
        stretch.append(prompt)
    if stretch:
        yield stretch


def _may_lose_reasoning(earlier: Prompt, later: Prompt) -> bool:
    """Say whether the later prompt may lack reasoning that the earlier one holds.

    Templates keep the reasoning of a tool loop only until the user speaks again.
    """
    messages = later.conversation.messages
    between = messages[earlier.turn : later.turn]
    if not any(message["role"] == "user" for message in between):
        return False

    for message in reversed(messages[: earlier.turn]):
        if message["role"] == "user":
            break
        if Reply.of(message).reasoning:
            return True
    return False
