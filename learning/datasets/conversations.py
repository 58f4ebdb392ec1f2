"""A stored conversation with all that the dataset stage needs to know of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from learning.datasets.labels import Verdicts
from learning.datasets.task_ids import agent_task_id, prompt_ids
from learning.types import Conversation, Prompt, Reply, RequestSettings, with_system_prompts
from learning.types.prompt import NO_SETTINGS
from learning.types.system_prompt import SystemPrompt


def _with_rules(
    conversation: Conversation,
    rules: Sequence[str] | None,
    served_prompt: SystemPrompt | None = None,
) -> tuple[Conversation, dict[int, int]]:
    """Replace the system messages by any `rules`, and then apply any candidate's prompt.

    Also return each turn's new position.
    """
    changed = conversation
    if rules is not None:
        messages = with_system_prompts(rules, conversation.messages)
        changed = Conversation(messages, conversation.tools)
    if served_prompt:
        changed = Conversation(served_prompt.applied_to(changed.messages), conversation.tools)
    positions = dict(zip(conversation.turns, changed.turns, strict=True))
    return changed, positions


def prompt_ids_under(conversation: Conversation, rules: Sequence[str] | None) -> dict[int, str]:
    """Return each turn's prompt id under these system messages, by its recorded position."""
    changed, positions = _with_rules(conversation, rules)
    ids_by_position = prompt_ids(changed.messages)
    ids = {}
    for turn, position in positions.items():
        # A turn that opens the conversation has no prompt.
        if turn > 0 and position in ids_by_position:
            ids[turn] = ids_by_position[position]
    return ids


@dataclass(frozen=True)
class LabelledConversation:
    """A conversation with what its labels imply, and with its requests' settings.

    Turns are named by their recorded positions, whatever system messages they train under.
    """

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
    served_prompt: SystemPrompt | None = None
    """The system prompt that the candidate in training puts in place of the request's."""
    proposed_wrong_turn: int | None = None

    @cached_property
    def prompt_ids(self) -> dict[int, str]:
        """Return the id of each turn's prompt, for the turns that have one."""
        return prompt_ids_under(self.conversation, self.redone_rules)

    def task_id(self, turn: int) -> str:
        """Return the id of the task that asks for this turn."""
        prompt_id = self.prompt_ids[turn]
        if self.is_agent:
            return agent_task_id(prompt_id, self.trace_id)
        return prompt_id

    @cached_property
    def _as_served(self) -> tuple[Conversation, dict[int, int]]:
        return _with_rules(self.conversation, self.redone_rules, self.served_prompt)

    def position(self, turn: int) -> int:
        """Return where a turn stands in the conversation that prompts point into."""
        _, positions = self._as_served
        return positions[turn]

    def prompt(self, turn: int) -> Prompt:
        """Return the prompt of a turn, under the system messages that it trains under."""
        conversation, positions = self._as_served
        settings = self.settings.get(turn, NO_SETTINGS)
        return Prompt(conversation, positions[turn], settings)

    def reply(self, turn: int) -> Reply:
        """Return the recorded reply at a turn."""
        return Reply.of(self.conversation.messages[turn])

    @cached_property
    def exchanges(self) -> list[list[int]]:
        """Return the assistant's turns, in a list for each user message that they answer."""
        exchanges: list[list[int]] = [[]]
        for position, message in enumerate(self.conversation.messages):
            if position in self.prompt_ids:
                exchanges[-1].append(position)
            elif message["role"] == "user":
                exchanges.append([])
        return [turns for turns in exchanges if turns]
