"""What a conversation's labels imply for each of its turns. Every stage asks `interpret`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from learning.datasets.unchanged import without_repeats
from learning.rewards.overlap import word_overlap
from learning.types import Conversation, Reply
from learning.types.tool_calls import Call

SOURCES_BY_TRUST = ("judge", "user", "simulated", "reviewer")


@dataclass(frozen=True, slots=True)
class Label:
    id: int
    """A later label has a higher one."""
    good: bool
    source: str = "reviewer"
    turn: int | None = None
    """None for a verdict on the whole conversation."""
    last_turn: int | None = None
    """The last turn that existed when the whole conversation was flagged."""
    note: str = ""
    correction: str = ""
    corrected_call: Call | None = field(default=None, hash=False)
    from_form: bool = False
    """Whether it was made in the dashboard, whose form may alter the types of a call's values."""

    @property
    def authority(self) -> tuple[int, int]:
        """The latest label of the most trusted source has the most."""
        return SOURCES_BY_TRUST.index(self.source), self.id

    def changes(self, recorded: Reply, tools: Sequence[dict[str, Any]]) -> tuple[str, Call | None]:
        """Return the correction's text and call, without what only repeats the recorded reply."""
        call = self.corrected_call
        # Over the API, a call that differs only in a value's type is meant as it is.
        if call and not self.from_form and call not in recorded.calls:
            return self.correction, call
        return without_repeats(recorded, self.correction, call, tools)

    def covers(self, turn: int) -> bool:
        if self.turn is not None:
            return turn == self.turn
        return self.last_turn is None or turn <= self.last_turn


@dataclass(frozen=True, slots=True)
class TurnVerdict:
    good: bool = False
    bad: bool = False
    suspect: bool = False
    """Whether the conversation failed, and this turn may be why."""
    correction: Reply | None = None
    """The whole turn as it should have been."""
    corrected_call: Call | None = None
    """The call of `correction` that the reviewer wrote."""
    labels: tuple[Label, ...] = ()
    """Those that it follows from, the one with the most authority last."""

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(label.note for label in self.labels if label.note)


_NO_VERDICT = TurnVerdict()


@dataclass(frozen=True)
class Verdicts:
    turns: dict[int, TurnVerdict]
    """Only the turns of which something is known."""
    passed: bool = False
    failed: bool = False
    """`passed` and `failed` are verdicts on the whole conversation."""
    standing: tuple[Label, ...] = ()
    """The labels that no other overrules."""

    def __getitem__(self, turn: int) -> TurnVerdict:
        return self.turns.get(turn, _NO_VERDICT)

    @property
    def first_wrong_turn(self) -> int | None:
        return min((turn for turn, verdict in self.turns.items() if verdict.bad), default=None)

    @property
    def needs_first_wrong_turn(self) -> bool:
        return any(verdict.suspect for verdict in self.turns.values())


def standing_labels(labels: Iterable[Label]) -> list[Label]:
    """Return the labels that no other overrules, the one with the most authority last.

    A label is overruled by one with more authority that says the opposite of the same turn, or of
    the whole. A label on a turn is also overruled by a more trusted source's on the whole.
    """
    by_turn = defaultdict[int | None, list[Label]](list)
    for label in sorted(labels, key=lambda label: label.authority, reverse=True):
        by_turn[label.turn].append(label)
    whole = _agreeing(by_turn.pop(None, []))
    standing = list(whole)
    for turn, own in by_turn.items():
        more_trusted = whole and whole[0].authority[0] > own[0].authority[0]
        contradicted = more_trusted and whole[0].good != own[0].good
        if not (contradicted and turn is not None and whole[0].covers(turn)):
            standing += _agreeing(own)
    return sorted(standing, key=lambda label: label.authority)


def _agreeing(by_falling_authority: list[Label]) -> list[Label]:
    return list(
        takewhile(lambda label: label.good == by_falling_authority[0].good, by_falling_authority)
    )


def interpret(conversation: Conversation, labels: Iterable[Label]) -> Verdicts:
    """Say what the labels imply for each turn.

    A good conversation is good in each turn that existed when it was flagged. A bad one makes no
    turn bad: its turns are suspects until one of them is flagged.
    """
    standing = standing_labels(labels)
    by_turn = defaultdict[int | None, list[Label]](list)
    for label in standing:
        by_turn[label.turn].append(label)
    whole = by_turn.pop(None, [])
    passed = bool(whole) and whole[-1].good
    failed = bool(whole) and not passed

    turns = conversation.turns if standing else []
    verdicts = {
        turn: _verdict_on_turn(conversation, turn, by_turn[turn])
        for turn in turns
        if turn in by_turn
    }
    located = any(verdicts[turn].bad and _covering(whole, turn) for turn in verdicts)
    for turn in turns:
        covering = _covering(whole, turn)
        own = verdicts.get(turn)
        if own and covering and own.good == passed:
            both = sorted([*covering, *own.labels], key=lambda label: label.authority)
            verdicts[turn] = replace(own, labels=tuple(both))
        elif covering and not own and (passed or not located):
            verdicts[turn] = TurnVerdict(good=passed, suspect=failed, labels=covering)
    return Verdicts(verdicts, passed, failed, tuple(standing))


def _covering(labels: list[Label], turn: int) -> tuple[Label, ...]:
    return tuple(label for label in labels if label.covers(turn))


def _verdict_on_turn(conversation: Conversation, turn: int, labels: Sequence[Label]) -> TurnVerdict:
    """A correction holds until a later one replaces it, or the turn is flagged good."""
    recorded = Reply.of(conversation.messages[turn])
    good = labels[-1].good
    for label in labels[-1:] if good else reversed(labels):
        # An end user's correction counts only once a reviewer has made it their own.
        if label.source == "user":
            continue
        text, call = label.changes(recorded, conversation.tools)
        if call or text:
            correction = Reply(text, _with_call(recorded.calls, call) if call else ())
            return TurnVerdict(
                bad=True, correction=correction, corrected_call=call, labels=tuple(labels)
            )
    return TurnVerdict(good=good, bad=not good, labels=tuple(labels))


def _with_call(calls: tuple[Call, ...], corrected: Call) -> tuple[Call, ...]:
    """The corrected call replaces the closest call of the same tool, or else all the calls."""
    same_tool = [call for call in calls if call.name == corrected.name]
    if not same_tool:
        return (corrected,)
    wrong = max(same_tool, key=lambda call: word_overlap(call.key, corrected.key))
    return tuple(corrected if call is wrong else call for call in calls)
