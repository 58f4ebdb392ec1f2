"""What a conversation's labels imply for each of its turns. Every stage asks `interpret`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from learning.datasets.unchanged_corrections import without_repeats
from learning.rewards.overlap import word_overlap
from learning.types import Conversation, Reply
from learning.types.tool_calls import ToolCall

# From the least trusted to the most.
SOURCES_BY_TRUST = ("judge", "user", "simulated", "reviewer")


@dataclass(frozen=True, slots=True)
class Label:
    """One source's verdict on a turn, or on a whole conversation."""

    id: int
    """A later label has a higher id."""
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
        """Rank the label: a more trusted source's is higher, and within a source a later one is."""
        return self.trust, self.id

    def changes(
        self,
        recorded: Reply,
        tools: Sequence[dict[str, Any]],
    ) -> tuple[str, ToolCall | None]:
        """Return the correction's text and call, without what only repeats the recorded reply."""
        call = self.corrected_call
        # Over the API, a call that differs only in a value's type is meant as it is.
        if call and not self.from_form and call not in recorded.calls:
            return self.correction, call
        return without_repeats(recorded, self.correction, call, tools)

    def covers(self, turn: int) -> bool:
        """Say whether the label is about this turn, by itself or as part of the whole."""
        if self.turn is not None:
            return turn == self.turn
        return self.last_turn is None or turn <= self.last_turn


@dataclass(frozen=True, slots=True)
class TurnVerdict:
    """What a conversation's labels imply for one turn."""

    good: bool = False
    bad: bool = False
    suspect: bool = False
    """Whether the conversation failed, and this turn may be why."""
    correction: Reply | None = None
    """The whole turn as it should have been."""
    corrected_call: ToolCall | None = None
    """The call of `correction` that the reviewer wrote."""
    labels: tuple[Label, ...] = ()
    """The labels that it follows from, the one with the most authority last."""

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(label.note for label in self.labels if label.note)


_NO_VERDICT = TurnVerdict()


@dataclass(frozen=True)
class Verdicts:
    """What labels imply for a conversation. Index it by a turn for that turn's verdict."""

    turns: dict[int, TurnVerdict]
    """It has only the turns of which something is known."""
    passed: bool = False
    failed: bool = False
    """`passed` and `failed` are verdicts on the whole conversation."""
    standing: tuple[Label, ...] = ()
    """The labels that no other overrules."""

    def __getitem__(self, turn: int) -> TurnVerdict:
        return self.turns.get(turn, _NO_VERDICT)

    @property
    def first_wrong_turn(self) -> int | None:
        bad_turns = [turn for turn, verdict in self.turns.items() if verdict.bad]
        return min(bad_turns, default=None)

    @property
    def needs_first_wrong_turn(self) -> bool:
        """Say whether the conversation failed, and no label says at which turn."""
        return any(verdict.suspect for verdict in self.turns.values())


def standing_labels(labels: Iterable[Label]) -> list[Label]:
    """Return the labels that no other overrules, the one with the most authority last.

    A label is overruled by one with more authority that says the opposite of the same turn, or of
    the whole. A label on a turn is also overruled by a more trusted source's on the whole. A pass
    does not overrule the failure of a conversation that has grown since.
    """
    strongest_first = sorted(labels, key=_authority, reverse=True)
    all_on_whole, labels_by_turn = _split_by_turn(strongest_first)
    on_whole = _standing_on_whole(all_on_whole)

    standing = list(on_whole)
    for turn, turn_labels in labels_by_turn.items():
        if not _is_overruled_by_whole(turn_labels[0], _covering(on_whole, turn)):
            standing += _until_disagreement(turn_labels)
    return sorted(standing, key=_authority)


def _authority(label: Label) -> tuple[int, int]:
    return label.authority


def _split_by_turn(labels: Iterable[Label]) -> tuple[list[Label], dict[int, list[Label]]]:
    """Return the labels on the whole conversation, and the others by turn, in the same order."""
    on_whole = []
    by_turn = defaultdict[int, list[Label]](list)
    for label in labels:
        if label.turn is None:
            on_whole.append(label)
        else:
            by_turn[label.turn].append(label)
    return on_whole, by_turn


def _is_overruled_by_whole(label: Label, covering_strongest_first: Sequence[Label]) -> bool:
    if not covering_strongest_first:
        return False
    strongest = covering_strongest_first[0]
    return strongest.trust > label.trust and strongest.good != label.good


def _standing_on_whole(strongest_first: list[Label]) -> list[Label]:
    winners = _until_disagreement(strongest_first)
    if not winners or not winners[0].good:
        return winners

    # A pass says nothing of the turns that came after it, so a failure that covers those stands.
    on_later_turns = [
        label
        for label in strongest_first[len(winners) :]
        if label.last_turn is not None and not _covering(winners, label.last_turn)
    ]
    if on_later_turns and not on_later_turns[0].good:
        return winners + _until_disagreement(on_later_turns)
    return winners


def _until_disagreement(strongest_first: list[Label]) -> list[Label]:
    """Return the labels up to the first that disagrees with the strongest."""
    agreeing = []
    for label in strongest_first:
        if label.good != strongest_first[0].good:
            break
        agreeing.append(label)
    return agreeing


def _covering(labels: Sequence[Label], turn: int) -> tuple[Label, ...]:
    return tuple(label for label in labels if label.covers(turn))


def locates_failure(flag: Label, failures: Sequence[Label]) -> bool:
    """Say whether a bad flag on a turn names where the conversation failed.

    End users rate the reply in front of them, so theirs does not explain a more trusted verdict.
    """
    if flag.turn is None:
        return False
    covering = _covering(failures, flag.turn)
    if not covering:
        return False
    if flag.source == "user":
        return all(failure.trust <= flag.trust for failure in covering)
    return True


def interpret(conversation: Conversation, labels: Iterable[Label]) -> Verdicts:
    """Say what the labels imply for each turn.

    A good conversation is good in each turn that existed when it was flagged. A bad one makes no
    turn bad: its turns are suspects until one of them is flagged.
    """
    standing = standing_labels(labels)
    if not standing:
        return Verdicts(turns={})
    on_whole, labels_by_turn = _split_by_turn(standing)
    passes = [label for label in on_whole if label.good]
    failures = [label for label in on_whole if not label.good]

    verdicts = {}
    bad_flags: list[Label] = []
    turns = conversation.turns
    for turn in turns:
        if turn in labels_by_turn:
            verdicts[turn] = _verdict_on_turn(conversation, turn, labels_by_turn[turn])
            if verdicts[turn].bad:
                bad_flags += verdicts[turn].labels
    is_failure_located = any(locates_failure(flag, failures) for flag in bad_flags)

    # The verdicts on the whole add to those of the turns that they cover.
    for turn in turns:
        covering = _covering(passes, turn) or _covering(failures, turn)
        if not covering:
            continue
        passed = covering[-1].good
        verdict = verdicts.get(turn)
        if verdict is None:
            if passed or not is_failure_located:
                verdicts[turn] = TurnVerdict(good=passed, suspect=not passed, labels=covering)
        elif verdict.good == passed:
            all_labels = sorted(covering + verdict.labels, key=_authority)
            verdicts[turn] = replace(verdict, labels=tuple(all_labels))

    return Verdicts(
        turns=verdicts,
        passed=bool(passes) and not failures,
        failed=bool(failures),
        standing=tuple(standing),
    )


def _verdict_on_turn(conversation: Conversation, turn: int, labels: Sequence[Label]) -> TurnVerdict:
    """Return what a turn's own standing labels imply. The strongest of them comes last.

    A correction holds until a later one replaces it, or the turn is flagged good.
    """
    recorded = Reply.of(conversation.messages[turn])
    strongest = labels[-1]
    may_correct = [strongest] if strongest.good else list(reversed(labels))
    for label in may_correct:
        # An end user's correction counts only once a reviewer has made it their own.
        if label.source == "user":
            continue
        text, call = label.changes(recorded, conversation.tools)
        if call or text:
            calls = _with_corrected_call(recorded.calls, call) if call else ()
            return TurnVerdict(
                bad=True,
                correction=replace(Reply.of_content(text), calls=calls),
                corrected_call=call,
                labels=tuple(labels),
            )
    return TurnVerdict(good=strongest.good, bad=not strongest.good, labels=tuple(labels))


def _with_corrected_call(calls: tuple[ToolCall, ...], corrected: ToolCall) -> tuple[ToolCall, ...]:
    """Put the corrected call in place of the closest call of the same tool, or else of them all."""
    if corrected in calls:
        return calls
    same_tool = [call for call in calls if call.name == corrected.name]
    if not same_tool:
        return (corrected,)
    wrong_call = max(same_tool, key=lambda call: word_overlap(call.key, corrected.key))
    return tuple(corrected if call is wrong_call else call for call in calls)
