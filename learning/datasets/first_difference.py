"""Finds where a failed conversation parts from a passing one that had the same task.

Two attempts seldom look things up in the same order or use the same words, so the first difference
is seldom the mistake. The differences are tried from the most telling to the least: a write that
the pass did not make, a missing write, a look-up of something else, and another reply.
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

Difference = Literal["write", "missing_write", "look_up", "reply"]

_MOST_WORDS_IN_PLEASANTRY = 12
# No two attempts give this tool the same words.
_SCRATCHPAD = "think"


class Action(NamedTuple):
    turn: int
    call: ToolCall


@dataclass(frozen=True)
class LabelledAttempt:
    """A conversation of a group, with what its labels imply."""

    conversation: Conversation
    verdicts: Verdicts

    @cached_property
    def actions(self) -> list[Action]:
        """The calls of the turns that a verdict covers, in order."""
        messages = self.conversation.messages
        turns = sorted(self.verdicts.turns)
        return [Action(turn, call) for turn in turns for call in calls_in([messages[turn]])]

    @property
    def is_clean_pass(self) -> bool:
        return self.verdicts.passed and self.verdicts.first_wrong_turn is None


@dataclass(frozen=True)
class FirstDifference:
    turn: int
    difference: Difference
    reason: str
    """It names tools and arguments but no values, which may be another customer's."""


@dataclass(frozen=True)
class Match:
    """The passing conversation that a failure follows for longest."""

    position: int
    """Its place among the passes that were given."""
    parting: FirstDifference | None
    """None where no turn stands out."""


def suspect_turns(verdicts: Verdicts) -> list[int]:
    """Return the turns that may be a failure's first wrong one, in order."""
    return sorted(turn for turn, verdict in verdicts.turns.items() if verdict.suspect)


def closest_pass(
    failure: LabelledAttempt, passes: Sequence[LabelledAttempt], read_only: Collection[str] = ()
) -> Match | None:
    """Compare a failure with each pass of its group. Of equally close passes, the first wins."""
    partings = [first_difference_from(failure, passing, read_only) for passing in passes]
    if not partings:
        return None
    position = max(range(len(partings)), key=lambda position: _closeness(partings[position]))
    return Match(position, partings[position])


def _closeness(parting: FirstDifference | None) -> tuple[bool, int]:
    """A write that any pass made is no mistake, so a pass that has them all is the closest."""
    if parting is None:
        return True, -1
    return parting.difference != "write", parting.turn


def first_difference_from(
    failure: LabelledAttempt, passing: LabelledAttempt, read_only: Collection[str] = ()
) -> FirstDifference | None:
    """Return the suspect turn at which the failure most tellingly differs from the pass."""
    shared, extra, missing = _pair_actions(failure.actions, passing.actions)
    suspects = [action for action in extra if failure.verdicts[action.turn].suspect]

    for turn, call in suspects:
        if not looks_read_only(call.name, read_only):
            return FirstDifference(turn, "write", _why_extra(call, missing, passing))

    unwritten = [call for call in missing if not looks_read_only(call.name, read_only)]
    if unwritten and shared:
        later = [turn for turn in suspect_turns(failure.verdicts) if turn > shared[-1].turn]
        if later:
            reason = (
                f"The passing conversation also called {shortened(unwritten[0].name)}. "
                "This reply comes after the last call that the two share."
            )
            return FirstDifference(later[0], "missing_write", reason)

    # One more look-up is harmless. One in the place of the pass's may have found the wrong thing.
    replaced = {call.name for call in missing} - {_SCRATCHPAD}
    for turn, call in suspects:
        if call.name in replaced:
            return FirstDifference(turn, "look_up", _why_extra(call, missing, passing))

    return _other_reply(failure, passing)


def _pair_actions(
    made: Sequence[Action], passed: Sequence[Action]
) -> tuple[list[Action], list[Action], list[ToolCall]]:
    """Return the failure's shared and extra actions, and the calls that only the pass made.

    Order is ignored. Each call pairs once, so a second booking of the same flight is extra.
    """
    shared = []
    extra = []
    missing = [action.call for action in passed]
    for action in made:
        twin = next((call for call in missing if _are_twins(action.call, call)), None)
        if twin is None:
            extra.append(action)
        else:
            shared.append(action)
            missing.remove(twin)
    return shared, extra, missing


def _are_twins(one: ToolCall, other: ToolCall) -> bool:
    # Most twins are equal, which is much faster to see.
    return one.name == other.name and (one.key == other.key or same_call(one, other))


def _why_extra(call: ToolCall, missing: Sequence[ToolCall], passing: LabelledAttempt) -> str:
    tool = shortened(call.name)
    rivals = [other for other in missing if other.name == call.name]
    if rivals:
        names = min((_differing_arguments(call, rival) for rival in rivals), key=len)
        which = f"another value for {shortened(', '.join(names))}" if names else "other arguments"
        return f"The passing conversation called {tool} with {which}."
    if any(action.call.name == call.name for action in passing.actions):
        return f"The passing conversation did not make this further call to {tool}."
    return f"The passing conversation never called {tool}."


def _differing_arguments(call: ToolCall, other: ToolCall) -> list[str]:
    if not (isinstance(call.arguments, dict) and isinstance(other.arguments, dict)):
        return []

    def only(name: str, whole: ToolCall) -> ToolCall:
        return ToolCall(whole.name, {name: whole.arguments.get(name)})

    names = call.arguments | other.arguments
    return [name for name in names if not same_call(only(name, call), only(name, other))]


def _other_reply(failure: LabelledAttempt, passing: LabelledAttempt) -> FirstDifference | None:
    """Compare replies only while both had the same messages to answer."""
    reason = "The passing conversation answered the same messages differently."
    in_step = list(_replies_in_step(failure, passing))
    unlike = [
        (turn, given, expected)
        for turn, given, expected in in_step
        if failure.verdicts[turn].suspect and not _are_alike(given, expected)
    ]
    for turn, given, expected in unlike:
        if not _may_be_pleasantries(given, expected):
            return FirstDifference(turn, "reply", reason)
    # Where the two stay in step to the end, even a short reply is all that differs.
    if unlike and len(in_step) == len(failure.verdicts.turns):
        return FirstDifference(unlike[0][0], "reply", reason)
    return None


def _replies_in_step(
    failure: LabelledAttempt, passing: LabelledAttempt
) -> Iterator[tuple[int, Reply, Reply]]:
    """Yield a turn, its reply and the pass's reply, until their users or tools say other things."""
    pairs = zip(_exchanges(failure), _exchanges(passing), strict=False)
    for (turn, heard, given), (_, heard_by_pass, expected) in pairs:
        if heard != heard_by_pass:
            return
        yield turn, given, expected


def _exchanges(attempt: LabelledAttempt) -> Iterator[tuple[int, list[str], Reply]]:
    """Yield each judged turn, the words of the messages since the turn before, and its reply."""
    heard: list[str] = []
    for position, message in enumerate(attempt.conversation.messages):
        if position in attempt.verdicts.turns:
            yield position, heard, Reply.of(message)
            heard = []
        elif message["role"] in ("user", "tool"):
            heard += words_in(text_of(message))


def _are_alike(given: Reply, expected: Reply) -> bool:
    if given.calls or expected.calls:
        return {call.name for call in given.calls} == {call.name for call in expected.calls}
    return given.content == expected.content or alike_in_words(expected.content, given.content)


def _may_be_pleasantries(given: Reply, expected: Reply) -> bool:
    """Two greetings share few words, and neither is wrong."""
    if given.calls or expected.calls or changed_fact(expected.content, given.content):
        return False
    longest = max(len(words_in(given.content)), len(words_in(expected.content)))
    same_sense = is_negated(given.content) == is_negated(expected.content)
    return same_sense and longest <= _MOST_WORDS_IN_PLEASANTRY
