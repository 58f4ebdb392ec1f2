"""What the labels of one conversation say about each of its turns."""

import math

from learning.types.tool_calls import Call
from webapp.traces.labelled_tasks import by_standing, corrected_call_in, correction_in
from webapp.traces.models import Label, Verdict


class Said:
    """A good conversation is good in each turn. A bad one does not say which turn was wrong."""

    def __init__(self, labels: list[Label]) -> None:
        self._labels, latest = labels, {label.turn: label for label in labels}
        # A less trusted source's word on a turn does not overrule one on the whole.
        least = by_standing(latest[None])[0] if None in latest else -math.inf
        self._by_turn = {turn: it for turn, it in latest.items() if by_standing(it)[0] >= least}

    def is_good(self, turn: int | None) -> bool:
        """With None, of the whole."""
        if (label := self._by_turn.get(turn) or self._by_turn.get(None)) is None:
            return False
        came_later = turn is not None and label.last_turn is not None and turn > label.last_turn
        corrected = correction_in(label) or corrected_call_in(label)
        return label.verdict == Verdict.GOOD and not (came_later or corrected)

    def is_bad(self, turn: int | None) -> bool:
        return turn in self._by_turn and not self.is_good(turn)

    def correction(self, turn: int) -> str:
        return correction_in(self._by_turn[turn]) if turn in self._by_turn else ""

    def corrected_call(self, turn: int) -> Call | None:
        return corrected_call_in(self._by_turn[turn]) if turn in self._by_turn else None

    def notes_on(self, turns: list[int]) -> tuple[str, ...]:
        return tuple(it.note for it in self._labels if it.note and it.turn in (None, *turns))
