"""A prompt, what labels say about answering it, and an answer that is being scored."""

from dataclasses import dataclass, replace
from typing import Self

from learning.types.prompt import Prompt
from learning.types.reply import Reply
from learning.types.rollout import Trajectory


@dataclass(frozen=True, slots=True)
class Reference:
    """What labels say about answering one prompt."""

    reply: Reply | None = None
    """A correction, or a reply that was flagged good."""
    corrected: bool = False
    model: str = ""
    """The model that wrote a reply that was flagged good."""
    bad_replies: tuple[Reply, ...] = ()
    notes: tuple[str, ...] = ()
    failed: bool = False
    """Whether the conversation was flagged bad, and nobody has said which turn was wrong."""
    proposed_wrong: bool = False
    """Whether a model proposes this turn as the first wrong one of a failed conversation."""

    # The rest is about episodes. Calls are given by their keys.
    wanted_calls: tuple[str, ...] = ()
    unwanted_calls: tuple[str, ...] = ()
    """The writes that were flagged bad."""
    no_other_writes: bool = False
    no_new_writes: bool = False
    """Whether a write is wrong that is neither wanted nor recorded."""
    ends_at_reply: bool = False
    """Whether the episode ends at its first reply, even where someone plays the user."""

    @classmethod
    def of(cls, text: str | None) -> Self:
        """Make the reference of a task whose right reply is this text."""
        return cls(None if text is None else Reply(text))

    @property
    def text(self) -> str | None:
        return self.reply.text if self.reply else None

    @property
    def knows_the_answer(self) -> bool:
        return self.reply is not None or bool(self.wanted_calls)


NO_REFERENCE = Reference()


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    prompt: Prompt
    reference: Reference = NO_REFERENCE
    trace_id: str = ""
    group: str = ""
    """The trace's group. Tasks of one group are not independent."""
    episode: bool = False
    """Whether it is played turn after turn. Otherwise only the next turn is sampled."""
    last_turn: int | None = None
    """The position of the last recorded turn that an episode covers."""
    synthetic: bool = False
    """Whether a model wrote it, and its reference."""

    @property
    def unit(self) -> str:
        """Name what the task shares with those that it is not independent of."""
        return f"group {self.group}" if self.group else f"trace {self.trace_id or self.id}"

    @property
    def recorded_reply(self) -> Reply:
        """What production answered. Of an episode, that is what it last told the user."""
        if self.last_turn is None:
            return self.prompt.recorded_reply
        last = Reply.of(self.prompt.conversation.messages[self.last_turn])
        return Reply() if last.calls else last

    def without_labels(self) -> Self:
        return replace(self, reference=NO_REFERENCE)


@dataclass(frozen=True, slots=True)
class Answer:
    """A reply to a task, as rewards read it."""

    task: Task
    reply: Reply
    trajectory: Trajectory | None = None
    """The episode that ended in this reply."""

    @classmethod
    def of_episode(cls, task: Task, trajectory: Trajectory) -> Self:
        return cls(task, Reply.of_content(trajectory.reply), trajectory)


@dataclass(frozen=True, slots=True)
class SftExample:
    """A reply for the warm start to imitate. It has the id of its prompt's task."""

    id: str
    prompt: Prompt
    reply: Reply
    trace_id: str = ""
    content_id: str = ""
    """Names the pair in the adapters that were shown it. A teacher's reply has none."""
