"""What a conversation's labels imply for each of its turns. Every stage asks `interpret`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from learning.datasets.unchanged_corrections import without_repeats
from learning.rewards.overlap import word_overlap
from learning.types import Conversation, Reply
from learning.types.tool_calls import ToolCall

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
    corrected_call: ToolCall | None = field(default=None, hash=False)
    from_form: bool = False
    """Whether it was made in the dashboard, whose form may alter the types of a call's values."""

    @property
    def trust(self) -> int:
        return SOURCES_BY_TRUST.index(self.source)

    @property
    def authority(self) -> tuple[int, int]:
        """The latest label of the most trusted source has the most."""
        return self.trust, self.id

    def changes(
        self, recorded: Reply, tools: Sequence[dict[str, Any]]
    ) -> tuple[str, ToolCall | None]:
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
    corrected_call: ToolCall | None = None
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
    the whole. A label on a turn is also overruled by a more trusted source's on the whole. A pass
    does not overrule the failure of a conversation that has grown since.
    """
    by_turn = defaultdict[int | None, list[Label]](list)
    for label in sorted(labels, key=lambda label: label.authority, reverse=True):
        by_turn[label.turn].append(label)
    whole = _standing_on_whole(by_turn.pop(None, []))
    standing = list(whole)
    for turn, own in by_turn.items():
        rival = next((label for label in whole if turn is not None and label.covers(turn)), None)
        if not (rival and rival.trust > own[0].trust and rival.good != own[0].good):
            standing += _agreeing(own)
    return sorted(standing, key=lambda label: label.authority)


def _standing_on_whole(by_falling_authority: list[Label]) -> list[Label]:
    winners = _agreeing(by_falling_authority)
    on_later_turns = _agreeing(
        [
            label
            for label in by_falling_authority[len(winners) :]
            if label.last_turn is not None and not _covering(winners, label.last_turn)
        ]
    )
    if on_later_turns and winners[0].good and not on_later_turns[0].good:
        return winners + on_later_turns
    return winners


def locates(flag: Label, failures: Sequence[Label]) -> bool:
    """Say whether a bad flag on a turn names where the conversation failed.

    End users rate the reply in front of them, so theirs does not explain a more trusted verdict.
    """
    covering = () if flag.turn is None else _covering(failures, flag.turn)
    outranked = flag.source == "user" and any(label.trust > flag.trust for label in covering)
    return bool(covering) and not outranked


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
    passes = [label for label in whole if label.good]
    failures = [label for label in whole if not label.good]

    turns = conversation.turns if standing else []
    verdicts = {
        turn: _verdict_on_turn(conversation, turn, by_turn[turn])
        for turn in turns
        if turn in by_turn
    }
    flags = (label for verdict in verdicts.values() if verdict.bad for label in verdict.labels)
    located = any(locates(flag, failures) for flag in flags)
    for turn in turns:
        covering = _covering(passes, turn) or _covering(failures, turn)
        passed = bool(covering) and covering[-1].good
        own = verdicts.get(turn)
        if own and covering and own.good == passed:
            both = sorted([*covering, *own.labels], key=lambda label: label.authority)
            verdicts[turn] = replace(own, labels=tuple(both))
        elif covering and not own and (passed or not located):
            verdicts[turn] = TurnVerdict(good=passed, suspect=not passed, labels=covering)
    return Verdicts(verdicts, bool(passes) and not failures, bool(failures), tuple(standing))


def _covering(labels: Sequence[Label], turn: int) -> tuple[Label, ...]:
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
            calls = _with_call(recorded.calls, call) if call else ()
            correction = replace(Reply.of_content(text), calls=calls)
            return TurnVerdict(
                bad=True, correction=correction, corrected_call=call, labels=tuple(labels)
            )
    return TurnVerdict(good=good, bad=not good, labels=tuple(labels))


def _with_call(calls: tuple[ToolCall, ...], corrected: ToolCall) -> tuple[ToolCall, ...]:
    """The corrected call replaces the closest call of the same tool, or else all the calls."""
    if corrected in calls:
        return calls
    same_tool = [call for call in calls if call.name == corrected.name]
    if not same_tool:
        return (corrected,)
    wrong = max(same_tool, key=lambda call: word_overlap(call.key, corrected.key))
    return tuple(corrected if call is wrong else call for call in calls)
