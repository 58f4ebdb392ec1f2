"""Finds where a failed conversation first differs from a passing one that had the same task.

Two attempts seldom look things up in the same order or use the same words, so the first difference
is seldom the mistake. The differences are tried from the most telling to the least: a write that
the pass did not make, a missing write, a read of something else, and another reply.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from learning.datasets.labels import Verdicts
from learning.datasets.read_only_tools import looks_read_only
from learning.rewards.meaning import same_call
from learning.rewards.meaning.facts import changed_fact
from learning.rewards.meaning.loose_text import alike_in_words
from learning.rewards.meaning.words import is_negated, shortened, words_in
from learning.types import Conversation, Reply, text_of
from learning.types.tool_calls import ToolCall, calls_in

Difference = Literal["write", "missing_write", "read", "reply"]

_MAX_WORDS_IN_PLEASANTRY = 12
# No two attempts give this tool the same words.
_SCRATCHPAD_TOOL = "think"


class Action(NamedTuple):
    """A tool call, and the turn that made it."""

    turn: int
    call: ToolCall


@dataclass(frozen=True)
class LabelledAttempt:
    """A conversation of a group, with what its labels imply."""

    conversation: Conversation
    verdicts: Verdicts

    @cached_property
    def actions(self) -> list[Action]:
        """Return the calls of the turns that a verdict covers, in order."""
        actions = []
        for turn in sorted(self.verdicts.turns):
            message = self.conversation.messages[turn]
            for call in calls_in([message]):
                actions.append(Action(turn, call))
        return actions

    @property
    def is_clean_pass(self) -> bool:
        """Say whether it passed as a whole, and has no turn that is flagged bad."""
        return self.verdicts.passed and self.verdicts.first_wrong_turn is None


@dataclass(frozen=True)
class FirstDifference:
    """The turn at which a failure most tellingly differs from a pass."""

    turn: int
    difference: Difference
    reason: str
    """It names tools and arguments but no values, which may be another customer's."""


@dataclass(frozen=True)
class ClosestPass:
    """The passing conversation that a failure follows for longest."""

    position: int
    """Its place among the passes that were given."""
    first_difference: FirstDifference | None
    """None where no turn stands out."""


class _Step(NamedTuple):
    """A turn's reply, and the words of the user and tool messages since the turn before."""

    turn: int
    input_words: list[str]
    reply: Reply


class _ReplyPair(NamedTuple):
    """The replies that a failure and a pass gave to the same messages."""

    turn: int
    failed: Reply
    passed: Reply


def suspect_turns(verdicts: Verdicts) -> list[int]:
    """Return the turns that may be a failure's first wrong one, in order."""
    return sorted(turn for turn, verdict in verdicts.turns.items() if verdict.suspect)


def closest_pass(
    failure: LabelledAttempt,
    passes: Sequence[LabelledAttempt],
    read_only: Collection[str] = (),
) -> ClosestPass | None:
    """Compare a failure with each pass of its group. Of equally close passes, the first wins."""
    matches = [
        ClosestPass(position, first_difference_from(failure, passing, read_only))
        for position, passing in enumerate(passes)
    ]
    return max(matches, key=_closeness, default=None)


def _closeness(match: ClosestPass) -> tuple[bool, int]:
    """Rank a pass by whether it made all the failure's writes, and then by how late they differ.

    A write that any pass made is no mistake, so a pass that has them all is the closest.
    """
    if match.first_difference is None:
        return True, -1
    has_all_writes = match.first_difference.difference != "write"
    return has_all_writes, match.first_difference.turn


def first_difference_from(
    failure: LabelledAttempt,
    passing: LabelledAttempt,
    read_only: Collection[str] = (),
) -> FirstDifference | None:
    """Return the suspect turn at which the failure most tellingly differs from the pass."""
    shared, extra, missing = _pair_actions(failure.actions, passing.actions)
    suspects = [action for action in extra if failure.verdicts[action.turn].suspect]

    for turn, call in suspects:
        if not looks_read_only(call.name, read_only):
            reason = _explain_extra_call(call, missing, passing)
            return FirstDifference(turn, "write", reason)

    missing_writes = [call for call in missing if not looks_read_only(call.name, read_only)]
    if missing_writes and shared:
        last_shared_turn = shared[-1].turn
        for turn in suspect_turns(failure.verdicts):
            if turn > last_shared_turn:
                reason = (
                    f"The passing conversation also called {shortened(missing_writes[0].name)}. "
                    "This reply comes after the last call that the two share."
                )
                return FirstDifference(turn, "missing_write", reason)

    # One more read is harmless. A read in the place of the pass's may have found the wrong thing.
    replaced_tools = {call.name for call in missing} - {_SCRATCHPAD_TOOL}
    for turn, call in suspects:
        if call.name in replaced_tools:
            reason = _explain_extra_call(call, missing, passing)
            return FirstDifference(turn, "read", reason)

    return _first_different_reply(failure, passing)


def _pair_actions(
    failure_actions: Sequence[Action],
    pass_actions: Sequence[Action],
) -> tuple[list[Action], list[Action], list[ToolCall]]:
    """Return the failure's shared and extra actions, and the calls that only the pass made.

    Order is ignored. Each call pairs once, so a second booking of the same flight is extra.
    """
    shared = []
    extra = []
    missing = [action.call for action in pass_actions]
    for action in failure_actions:
        counterpart = _find_equivalent(action.call, missing)
        if counterpart is None:
            extra.append(action)
        else:
            shared.append(action)
            missing.remove(counterpart)
    return shared, extra, missing


def _find_equivalent(call: ToolCall, others: Sequence[ToolCall]) -> ToolCall | None:
    for other in others:
        if call.name != other.name:
            continue
        # Most equivalent calls are equal, which is much faster to see.
        if call.key == other.key or same_call(call, other):
            return other
    return None


def _explain_extra_call(
    call: ToolCall,
    missing: Sequence[ToolCall],
    passing: LabelledAttempt,
) -> str:
    """Say in a sentence what the pass did in place of a call that only the failure made."""
    tool = shortened(call.name)
    alternatives = [other for other in missing if other.name == call.name]
    if alternatives:
        differences = [_differing_arguments(call, other) for other in alternatives]
        argument_names = min(differences, key=len)
        if not argument_names:
            return f"The passing conversation called {tool} with other arguments."
        arguments = shortened(", ".join(argument_names))
        return f"The passing conversation called {tool} with another value for {arguments}."

    if any(action.call.name == call.name for action in passing.actions):
        return f"The passing conversation did not make this further call to {tool}."
    return f"The passing conversation never called {tool}."


def _differing_arguments(call: ToolCall, other: ToolCall) -> list[str]:
    if not (isinstance(call.arguments, dict) and isinstance(other.arguments, dict)):
        return []

    names = []
    for name in call.arguments | other.arguments:
        if not same_call(_with_one_argument(call, name), _with_one_argument(other, name)):
            names.append(name)
    return names


def _with_one_argument(call: ToolCall, name: str) -> ToolCall:
    return ToolCall(call.name, {name: call.arguments.get(name)})


def _first_different_reply(
    failure: LabelledAttempt,
    passing: LabelledAttempt,
) -> FirstDifference | None:
    """Compare replies only while both had the same messages to answer."""
    reason = "The passing conversation answered the same messages differently."
    pairs = list(_replies_to_same_messages(failure, passing))
    different_pairs = [
        pair
        for pair in pairs
        if failure.verdicts[pair.turn].suspect and not _are_alike(pair.failed, pair.passed)
    ]
    for pair in different_pairs:
        if not _may_be_pleasantries(pair.failed, pair.passed):
            return FirstDifference(pair.turn, "reply", reason)

    # Where the two get the same messages to the end, even a short reply is all that differs.
    if different_pairs and len(pairs) == len(failure.verdicts.turns):
        return FirstDifference(different_pairs[0].turn, "reply", reason)
    return None


def _replies_to_same_messages(
    failure: LabelledAttempt,
    passing: LabelledAttempt,
) -> Iterator[_ReplyPair]:
    """Yield the two conversations' replies, until their users or tools say different things."""
    for failure_step, pass_step in zip(_steps(failure), _steps(passing), strict=False):
        if failure_step.input_words != pass_step.input_words:
            return
        yield _ReplyPair(failure_step.turn, failure_step.reply, pass_step.reply)


def _steps(attempt: LabelledAttempt) -> Iterator[_Step]:
    """Yield a step for each turn that a verdict covers."""
    input_words: list[str] = []
    for position, message in enumerate(attempt.conversation.messages):
        if position in attempt.verdicts.turns:
            yield _Step(position, input_words, Reply.of(message))
            input_words = []
        elif message["role"] in ("user", "tool"):
            input_words += words_in(text_of(message))


def _are_alike(reply: Reply, expected: Reply) -> bool:
    if reply.calls or expected.calls:
        tools = {call.name for call in reply.calls}
        expected_tools = {call.name for call in expected.calls}
        return tools == expected_tools
    return reply.content == expected.content or alike_in_words(expected.content, reply.content)


def _may_be_pleasantries(reply: Reply, expected: Reply) -> bool:
    """Say whether these may be two greetings, which share few words though neither is wrong."""
    if reply.calls or expected.calls:
        return False
    if changed_fact(expected.content, reply.content):
        return False
    if is_negated(reply.content) != is_negated(expected.content):
        return False
    word_count = max(len(words_in(reply.content)), len(words_in(expected.content)))
    return word_count <= _MAX_WORDS_IN_PLEASANTRY
