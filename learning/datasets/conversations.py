"""A stored conversation with all that the dataset stage needs to know of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from learning.datasets.labels import Verdicts
from learning.datasets.task_ids import agent_task_id, prompt_ids
from learning.types import Conversation, Prompt, Reply, RequestSettings, under_rules
from learning.types.prompt import NO_SETTINGS


def with_rules(
    conversation: Conversation, rules: Sequence[str] | None
) -> tuple[Conversation, dict[int, int]]:
    """Replace the system messages, if `rules` are given. Also return each turn's new position."""
    changed = conversation
    if rules is not None:
        changed = Conversation(under_rules(rules, conversation.messages), conversation.tools)
    return changed, dict(zip(conversation.turns, changed.turns, strict=True))


def prompt_ids_under(conversation: Conversation, rules: Sequence[str] | None) -> dict[int, str]:
    """Return each turn's prompt id under these system messages, by its recorded position."""
    changed, positions = with_rules(conversation, rules)
    ids = prompt_ids(changed.messages)
    return {turn: ids[moved] for turn, moved in positions.items() if turn and moved in ids}


@dataclass(frozen=True)
class LabelledConversation:
    """Turns are named by their recorded positions, whatever system messages they train under."""

    trace_id: str
    conversation: Conversation
    verdicts: Verdicts
    group: str = ""
    is_agent: bool = False
    """Whether it is offered tools, even if it happened to call none."""
    settings: Mapping[int, RequestSettings] = field(default_factory=dict)
    authors: Mapping[int, str] = field(default_factory=dict)
    """The model or candidate that wrote each turn."""
    redone_rules: Sequence[str] | None = None
    """The newer system messages under which its labels were made again."""
    served_rules: Sequence[str] | None = None
    """The system messages that the candidate in training puts in place of the request's."""
    proposed_wrong_turn: int | None = None

    @cached_property
    def prompt_ids(self) -> dict[int, str]:
        return prompt_ids_under(self.conversation, self.redone_rules)

    def task_id(self, turn: int) -> str:
        prompt = self.prompt_ids[turn]
        return agent_task_id(prompt, self.trace_id) if self.is_agent else prompt

    @cached_property
    def _as_served(self) -> tuple[Conversation, dict[int, int]]:
        return with_rules(self.conversation, self.served_rules or self.redone_rules)

    def position(self, turn: int) -> int:
        """Return where a turn stands in the conversation that prompts point into."""
        return self._as_served[1][turn]

    def prompt(self, turn: int) -> Prompt:
        return Prompt(self._as_served[0], self.position(turn), self.settings.get(turn, NO_SETTINGS))

    def reply(self, turn: int) -> Reply:
        return Reply.of(self.conversation.messages[turn])

    @cached_property
    def exchanges(self) -> list[list[int]]:
        """The assistant's turns between one user message and the next."""
        exchanges: list[list[int]] = [[]]
        for position, message in enumerate(self.conversation.messages):
            if position in self.prompt_ids:
                exchanges[-1].append(position)
            elif message["role"] == "user":
                exchanges.append([])
        return [turns for turns in exchanges if turns]
