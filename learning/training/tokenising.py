"""Turns tasks into token ids when they are needed, and finds out beforehand which will fit.

Holding every prompt's ids would take memory in proportion to the square of a conversation's turns.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile

from learning.backends.protocol import TokenisedExample
from learning.datasets.coverage import Reason
from learning.models.chat import ChatRenderer, TemplateRefusal
from learning.training.groups import TokenisedTask
from learning.training.schema_order import in_schema_order
from learning.types import Message, Prompt, Reply, SftExample, Task

_SHORTEST_PROMPT: list[Message] = [{"role": "user", "content": "?"}]


@dataclass(frozen=True)
class Tokeniser:
    chat: ChatRenderer
    thinking: bool | None
    """The candidate's setting, which applies where a request has none of its own."""

    def prompt(self, prompt: Prompt) -> tuple[int, ...]:
        prompt = prompt.with_thinking(self.thinking)
        return self.chat.prompt(prompt.messages, prompt.tools, prompt.settings)

    def reply(self, prompt: Prompt, reply: Reply) -> tuple[int, ...]:
        """Return the reply's ids without rendering its prompt, which is quick and nearly exact."""
        settings = prompt.settings.with_thinking(self.thinking)
        return self.chat.example(_SHORTEST_PROMPT, (), reply, settings)[1]

    def example(self, prompt: Prompt, reply: Reply) -> TokenisedExample:
        prompt = prompt.with_thinking(self.thinking)
        reply = in_schema_order(reply, prompt.settings.json_schema)
        return TokenisedExample(
            *self.chat.example(prompt.messages, prompt.tools, reply, prompt.settings)
        )

    def tasks(self, tasks: Iterable[Task]) -> list[TokenisedTask]:
        """`Fit` has left out what the template refuses, unless that differs from turn to turn."""
        prompted = []
        for task in tasks:
            with suppress(TemplateRefusal):
                task = replace(task, prompt=task.prompt.with_thinking(self.thinking))
                prompted.append(TokenisedTask(task, self.prompt(task.prompt)))
        return prompted

    def examples(self, demonstrations: Iterable[SftExample]) -> list[TokenisedExample]:
        examples = []
        for demonstration in demonstrations:
            with suppress(TemplateRefusal):
                examples.append(self.example(demonstration.prompt, demonstration.reply))
        return examples


@dataclass
class Fit:
    """Which prompts and replies the template accepts, and the limits allow."""

    tokeniser: Tokeniser
    max_prompt_tokens: int
    context_length: int
    longest: int = 0
    """The tokens of the longest prompt that fits."""
    too_long: list[int] = field(default_factory=list)
    """The lengths of the prompts that were measured and do not fit."""
    refusal: str = ""
    """The latest cause that the template gave."""
    _reasons: dict[tuple[int, int], Reason] = field(default_factory=dict)

    def measure(self, prompts: Iterable[Prompt]) -> None:
        """Measure a few prompts of each conversation. Call it once, before `obstacle`."""
        conversations = defaultdict[int, dict[int, Prompt]](dict)
        for prompt in prompts:
            conversations[id(prompt.conversation)][prompt.turn] = prompt
        for by_turn in conversations.values():
            self._measure_conversation([by_turn[turn] for turn in sorted(by_turn)])

    def obstacle(self, prompt: Prompt, reply: Reply | None) -> Reason | None:
        """Say why this prompt, with this right reply, cannot be trained on."""
        reason = self._reasons.get((id(prompt.conversation), prompt.turn))
        if reason or reply is None:
            return reason
        try:
            length = len(self.tokeniser.reply(prompt, reply))
            if self.longest + length > self.context_length:
                length += len(self.tokeniser.prompt(prompt))
        except TemplateRefusal as refusal:
            self.refusal = str(refusal)
            return Reason.REFUSED
        return Reason.TOO_LONG if length > self.context_length else None

    def _measure_conversation(self, prompts: Sequence[Prompt]) -> None:
        messages = prompts[0].conversation.messages
        questions = (n for n, message in enumerate(messages) if message["role"] == "user")
        first_question = next(questions, 0)
        # Some templates refuse a prompt that has no user message yet.
        for prompt in prompts:
            if prompt.turn <= first_question and (reason := self._measure(prompt)):
                self._reasons[id(prompt.conversation), prompt.turn] = reason
        for run in _growing_runs(prompt for prompt in prompts if prompt.turn > first_question):
            self._measure_growing(run)

    def _measure_growing(self, prompts: Sequence[Prompt]) -> None:
        """Each prompt holds the earlier ones, so those that fit all come first."""
        if self._measure(prompts[-1]):
            fitting = bisect_left(prompts, True, key=lambda prompt: bool(self._measure(prompt)))
            reason = self._measure(prompts[fitting]) or Reason.TOO_LONG
            for prompt in prompts[fitting:]:
                self._reasons[id(prompt.conversation), prompt.turn] = reason

    def _measure(self, prompt: Prompt) -> Reason | None:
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


def _growing_runs(prompts: Iterable[Prompt]) -> Iterator[list[Prompt]]:
    """Split one conversation's prompts wherever the next one may be shorter."""
    run: list[Prompt] = []
    for prompt in prompts:
        if run and _may_lose_reasoning(run[-1], prompt):
            yield run
            run = []
        run.append(prompt)
    if run:
        yield run


def _may_lose_reasoning(earlier: Prompt, later: Prompt) -> bool:
    """Templates keep the reasoning of a tool loop only until the user speaks again."""
    messages = later.conversation.messages
    if not any(message["role"] == "user" for message in messages[earlier.turn : later.turn]):
        return False
    loop = takewhile(lambda message: message["role"] != "user", reversed(messages[: earlier.turn]))
    return any(Reply.of(message).reasoning for message in loop)
