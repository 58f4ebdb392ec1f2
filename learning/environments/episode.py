"""An episode while it is being played."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from learning.types import (
    Answer,
    Ending,
    Message,
    Prompt,
    Reply,
    Rollout,
    Task,
    Trajectory,
    text_of,
)
from learning.types.tool_calls import calls_in


@dataclass(frozen=True)
class Turn:
    """One of the policy's, with exactly the tokens that it saw and sampled."""

    prompt: tuple[int, ...]
    rollout: Rollout
    constraint: Any = None
    """The grammar under which it was sampled, if any. The gradient must use the same."""


@dataclass(frozen=True)
class EnvironmentFailure:
    """Of the environment, and never the policy's fault."""

    reason: str
    retryable: bool = False
    unrecorded: bool = False


@dataclass(eq=False)
class Episode:
    task: Task
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    added: list[Message] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    """Only where the policy is sampled by token ids."""
    tokens: int = 0
    malformed: int = 0
    garbled: bool = False
    """Whether its latest turn holds a call that cannot be read."""
    writes: list[str] = field(default_factory=list)
    sources: dict[int, str] = field(default_factory=dict)
    """By a position in `added`, where the environment got that message."""
    ending: Ending | None = None
    out_of_time: bool = False
    failure: EnvironmentFailure | None = None

    @property
    def going(self) -> bool:
        return self.ending is None and self.failure is None

    @property
    def messages(self) -> list[Message]:
        return [*self.task.prompt.messages, *self.added]

    @property
    def prompt(self) -> Prompt:
        """The task's prompt, with the settings of the turn that is due."""
        prompt = self.task.prompt
        if self.added and prompt.settings.forces_a_call:
            # Forced in every turn, the agent could never reply.
            return replace(
                prompt, settings=prompt.settings.model_copy(update={"tool_choice": None})
            )
        return prompt

    @property
    def played(self) -> Trajectory:
        ending = self.ending or "limit"
        writes = tuple(self.writes)
        return Trajectory(tuple(self.added), ending, self.malformed, writes, self.id)

    @property
    def answer(self) -> Answer:
        return Answer.of_episode(self.task, self.played)

    @property
    def as_recorded(self) -> bool:
        """Whether all so far is what production recorded."""
        recorded = self.task.prompt.continuation[: len(self.added)]
        return gist(recorded) == gist(self.added)

    def say(self, reply: Reply) -> None:
        self.added.append(reply.as_message(len(self.messages)))
        self.garbled = reply.malformed

    def hear(self, message: Message, source: str) -> None:
        self.sources[len(self.added)] = source
        self.added.append(message)


def gist(messages: Sequence[Message]) -> tuple[tuple[str, ...], ...]:
    """What messages say, without their ids and spacing."""
    return tuple(
        (message["role"], text_of(message).strip(), *(call.key for call in calls_in([message])))
        for message in messages
    )
