"""What a policy produced: the tokens of one reply, or the messages of a whole episode."""

from dataclasses import dataclass, field, replace
from typing import Literal

from learning.types.conversation import Message, text_of

Ending = Literal["finished", "unrecorded", "limit"]
"""How an episode ended.

It ends as "unrecorded" on a write call that replay cannot answer, and as "limit" when it runs out
of turns, tokens or time.
"""


@dataclass(frozen=True)
class Trajectory:
    """What happened in an episode, after its task's prompt."""

    messages: tuple[Message, ...]
    ending: Ending = "finished"
    malformed: int = 0
    """How many of its tool calls were malformed."""
    writes: tuple[str, ...] = ()
    """The keys of its calls to tools that are not read-only."""
    id: str = field(default="", compare=False)
    """The id that live tools were sent, by which a verifier finds the state that it left."""

    @property
    def turns(self) -> int:
        """Count the assistant's messages."""
        return sum(1 for message in self.messages if message["role"] == "assistant")

    @property
    def last_reply(self) -> int | None:
        """Return the position of the final reply to the user.

        An episode that was stopped, or that ended on a tool call, has none.
        """
        if self.ending != "finished":
            return None
        for position in reversed(range(len(self.messages))):
            message = self.messages[position]
            if message["role"] == "assistant":
                return None if message.get("tool_calls") else position
        return None

    @property
    def reply(self) -> str:
        """Return the text of the final reply, or an empty string if there is none."""
        position = self.last_reply
        if position is None:
            return ""
        return text_of(self.messages[position]).strip()

    @property
    def steps(self) -> tuple[Message, ...]:
        """Return the messages that led up to the final reply."""
        return self.messages[: self.last_reply]

    def with_final_reply(self, reply: str) -> "Trajectory":
        """Return the same steps with this text as their final reply."""
        if reply.strip() == self.reply:
            return self
        message: Message = {"role": "assistant", "content": reply}
        return replace(self, messages=(*self.steps, message), ending="finished")


@dataclass(frozen=True)
class Rollout:
    """A sampled reply. Equal samples of one prompt are one rollout, with their count."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    """The log-probability with which the sampler drew each token."""
    finished: bool
    """Whether the model ended the reply itself, and was not cut off."""
    count: int = 1
    policy_version: int = 0
    """The version of the weights that sampled it."""
