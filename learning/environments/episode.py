"""The state of an episode while it runs."""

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
    """One of the policy's turns, with exactly the tokens that it saw and sampled."""

    prompt: tuple[int, ...]
    rollout: Rollout
    constraint: Any = None
    """The grammar under which it was sampled, if any. The gradient must use the same."""


@dataclass(frozen=True)
class EnvironmentFailure:
    """A failure of the environment, which is never the policy's fault."""

    reason: str
    retryable: bool = False
    unrecorded: bool = False


@dataclass(eq=False)
class Episode:
    """One attempt at a task, in which the agent and the environment take turns."""

    task: Task
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    added: list[Message] = field(default_factory=list)
    """The messages that follow the task's prompt."""
    turns: list[Turn] = field(default_factory=list)
    """Filled only where the policy is sampled by token ids."""
    tokens: int = 0
    """The number of tokens that the agent has sampled."""
    malformed: int = 0
    """The number of calls that could not be read, or did not fit their tool."""
    has_malformed_call: bool = False
    """Whether the latest turn holds a call that cannot be read."""
    writes: list[str] = field(default_factory=list)
    """The key of each call to a tool that is not read-only."""
    sources: dict[int, str] = field(default_factory=dict)
    """Where the environment got each of its messages, by the position in `added`."""
    ending: Ending | None = None
    out_of_time: bool = False
    failure: EnvironmentFailure | None = None

    @property
    def is_running(self) -> bool:
        return self.ending is None and self.failure is None

    @property
    def messages(self) -> list[Message]:
        return [*self.task.prompt.messages, *self.added]

    @property
    def prompt(self) -> Prompt:
        """Return the task's prompt, with the settings of the turn that is due."""
        prompt = self.task.prompt
        if self.added and prompt.settings.forces_a_call:
            # If a call were forced in every turn, the agent could never reply.
            unforced = prompt.settings.model_copy(update={"tool_choice": None})
            return replace(prompt, settings=unforced)
        return prompt

    @property
    def trajectory(self) -> Trajectory:
        """Return what has happened so far, in the form that rewards read."""
        ending = self.ending or "limit"
        writes = tuple(self.writes)
        return Trajectory(tuple(self.added), ending, self.malformed, writes, self.id)

    @property
    def answer(self) -> Answer:
        return Answer.of_episode(self.task, self.trajectory)

    @property
    def as_recorded(self) -> bool:
        """Say whether everything so far is what production recorded."""
        recorded = self.task.prompt.continuation[: len(self.added)]
        return content_key(recorded) == content_key(self.added)

    def add_reply(self, reply: Reply) -> None:
        """Add a turn of the agent's."""
        self.added.append(reply.as_message(len(self.messages)))
        self.has_malformed_call = reply.malformed

    def add_response(self, message: Message, source: str) -> None:
        """Add a tool's result or a user's message, and note where the environment got it."""
        self.sources[len(self.added)] = source
        self.added.append(message)


def content_key(messages: Sequence[Message]) -> tuple[tuple[str, ...], ...]:
    """Return a key that is equal for messages that differ only in their ids and outer spacing."""
    keys = []
    for message in messages:
        text = text_of(message).strip()
        call_keys = [call.key for call in calls_in([message])]
        keys.append((message["role"], text, *call_keys))
    return tuple(keys)
