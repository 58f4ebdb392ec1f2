"""What a policy produced: the tokens of one reply, or the messages of a whole episode."""

from dataclasses import dataclass, field, replace
from typing import Literal

from learning.types.conversation import Message, text_of

Ending = Literal["finished", "unrecorded", "limit"]
"""An episode ends as "unrecorded" on a write call that replay cannot answer."""


@dataclass(frozen=True)
class Trajectory:
    """What happened in an episode, after its task's prompt."""

    messages: tuple[Message, ...]
    ending: Ending = "finished"
    malformed: int = 0
    writes: tuple[str, ...] = ()
    """The keys of its calls to tools that are not read-only."""
    id: str = field(default="", compare=False)
    """As live tools were given it, so that a verifier can look at the state that it left."""

    @property
    def turns(self) -> int:
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def last_reply(self) -> int | None:
        """The position of what it last told the user. An episode that was stopped has none."""
        for position, message in reversed(list(enumerate(self.messages))):
            if message["role"] == "assistant":
                told = self.ending == "finished" and not message.get("tool_calls")
                return position if told else None
        return None

    @property
    def reply(self) -> str:
        return "" if self.last_reply is None else text_of(self.messages[self.last_reply]).strip()

    @property
    def steps(self) -> tuple[Message, ...]:
        """All that led up to its reply."""
        return self.messages[: self.last_reply]

    def ending_in(self, reply: str) -> "Trajectory":
        if reply.strip() == self.reply:
            return self
        told: Message = {"role": "assistant", "content": reply}
        return replace(self, messages=(*self.steps, told), ending="finished")


@dataclass(frozen=True)
class Rollout:
    """A sampled reply. Equal samples of one prompt are one rollout, with their count."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    finished: bool
    count: int = 1
    policy_version: int = 0
