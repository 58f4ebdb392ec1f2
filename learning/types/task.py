from dataclasses import dataclass

from learning.types.conversation import Conversation, Message, spoken, text_of
from learning.types.rollout import Trajectory


@dataclass(frozen=True)
class Task:
    """A conversation up to an assistant turn, with what the labels say about answering it."""

    id: str
    prompt: Conversation
    output: str = ""
    """What production answered."""
    reference: str | None = None
    corrected: bool = False
    """Whether the reference is a correction, and not an output flagged good."""
    reference_model: str = ""
    """Where the reference is an output flagged good, the model that wrote it."""
    bad_outputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    trace_id: str = ""
    calls_tools: bool = False
    """Whether the reply that is scored holds tool calls."""
    recorded: tuple[Message, ...] | None = None
    """How the conversation went on from the prompt. With this, it is played as an episode."""
    wanted_calls: tuple[str, ...] = ()
    """The keys of the calls that a right episode makes."""
    unwanted_calls: tuple[str, ...] = ()
    """Of the writes that were flagged bad."""
    no_other_writes: bool = False
    no_new_writes: bool = False
    """Whether a write is wrong that is neither wanted nor recorded."""
    ends_at_reply: bool = False
    """Even where someone plays the user, since the reference is for that reply."""
    synthetic: bool = False
    """Whether a model wrote it, and its reference."""
    played: Trajectory | None = None
    """The episode whose reply is scored."""

    @property
    def has_reference(self) -> bool:
        return self.reference is not None or bool(self.wanted_calls)

    @property
    def labelled(self) -> bool:
        return self.reference is not None or bool(self.bad_outputs)

    @property
    def query(self) -> str:
        """The prompt without its system messages, which most tasks share."""
        return "\n".join(map(text_of, spoken(self.prompt.messages)))


@dataclass(frozen=True)
class Demonstration:
    """A conversation whose last message is a teacher's reply to the task `id`."""

    id: str
    conversation: Conversation
    trace_id: str = ""
