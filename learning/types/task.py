"""A prompt, what labels say about answering it, and an answer that is being scored."""

from dataclasses import dataclass, replace
from typing import Self

from learning.types.prompt import Prompt
from learning.types.reply import Reply
from learning.types.rollout import Trajectory


@dataclass(frozen=True, slots=True)
class Reference:
    """What labels say about answering one prompt. Rewards compare an answer with it."""

    reply: Reply | None = None
    """The right reply: a correction, or a reply that was flagged good."""
    corrected: bool = False
    """Whether the right answer comes from a correction, and not from a flag."""
    model: str = ""
    """The model that wrote `reply`, if that is a reply that was flagged good."""
    bad_replies: tuple[Reply, ...] = ()
    """The replies that were flagged bad."""
    preferences: tuple[tuple[Reply, Reply], ...] = ()
    """The pairs of replies that were compared side by side, with the preferred one first."""
    notes: tuple[str, ...] = ()
    """The notes that came with the labels. Judges are shown them."""
    failed: bool = False
    """Whether the conversation was flagged bad, and nobody has said which turn was wrong."""
    proposed_as_first_mistake: bool = False
    """Whether a model proposes this turn as the first wrong one of a failed conversation."""

    # The rest is about episodes. A call is given by its `ToolCall.key`, and a "write" is a call to
    # a tool that is not read-only.
    wanted_calls: tuple[str, ...] = ()
    """The calls that a right episode makes."""
    unwanted_calls: tuple[str, ...] = ()
    """The writes that were flagged bad."""
    no_other_writes: bool = False
    """Whether `wanted_calls` is complete, so that any other write is wrong."""
    no_new_writes: bool = False
    """Whether a write is wrong if it is neither wanted nor in the recorded conversation."""
    ends_at_first_reply: bool = False
    """Whether the episode ends at its first reply, even where the user is replayed or simulated."""

    @classmethod
    def of(cls, text: str | None) -> Self:
        """Make the reference of a task whose right reply is this text."""
        if text is None:
            return cls()
        return cls(reply=Reply(text))

    @property
    def text(self) -> str | None:
        """Return the right reply as text, if there is one."""
        return self.reply.text if self.reply else None

    @property
    def has_right_answer(self) -> bool:
        """Tell whether labels give a right reply or right calls, and not only wrong ones."""
        return self.reply is not None or bool(self.wanted_calls)


NO_REFERENCE = Reference()


@dataclass(frozen=True, slots=True)
class Task:
    """A prompt to sample answers to, with what labels say about answering it."""

    id: str
    prompt: Prompt
    reference: Reference = NO_REFERENCE
    trace_id: str = ""
    """The id of the trace that the prompt comes from."""
    group: str = ""
    """The sender's name for related traces, such as several attempts at one problem."""
    episode: bool = False
    """Whether a rollout goes on for many turns. Otherwise only the next turn is sampled."""
    last_turn: int | None = None
    """The position of the last recorded turn that an episode covers."""
    synthetic: bool = False
    """Whether a model wrote the prompt and its reference."""
    emphasised: bool = False
    """Whether it belongs to a problem that is being fixed, and so is drawn more often."""

    @property
    def sampling_unit(self) -> str:
        """Name the task's group, or else its trace.

        Tasks that share this name are not independent, so statistics count them as one sample.
        """
        if self.group:
            return f"group {self.group}"
        return f"trace {self.trace_id or self.id}"

    @property
    def recorded_reply(self) -> Reply:
        """Return what production answered. For an episode, that is its final reply to the user."""
        if self.last_turn is None:
            return self.prompt.recorded_reply
        messages = self.prompt.conversation.messages
        final_reply = Reply.of(messages[self.last_turn])
        return Reply() if final_reply.calls else final_reply

    def without_labels(self) -> Self:
        """Return the task with an empty reference."""
        return replace(self, reference=NO_REFERENCE)


@dataclass(frozen=True, slots=True)
class Answer:
    """A reply to a task, as rewards read it."""

    task: Task
    reply: Reply
    trajectory: Trajectory | None = None
    """The episode that ended in this reply."""
    count: int = 1
    """The number of equal samples in its group that it stands for."""
    logprob: float | None = None
    """The log-probability of the whole reply under the policy, if that has just sampled it."""

    @classmethod
    def of_episode(cls, task: Task, trajectory: Trajectory) -> Self:
        """Make the answer whose reply is the episode's final reply."""
        return cls(task, Reply.of_content(trajectory.reply), trajectory)


@dataclass(frozen=True, slots=True)
class SftExample:
    """A reply for the warm start to imitate. It has the id of its prompt's task."""

    id: str
    prompt: Prompt
    reply: Reply
    trace_id: str = ""
    content_id: str = ""
    """A hash of the prompt and the reply, by which an adapter records that it was trained on them.

    It is empty for a reply that a teacher model wrote.
    """
