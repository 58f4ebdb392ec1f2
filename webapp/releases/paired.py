"""Both candidates' replies to the same tasks, and the figures that compare them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from learning.errors import UserError
from learning.formats.json_values import storable_text
from learning.rewards.rubric import PASS_MARK, Grader
from learning.rewards.score import Answer, Score
from learning.rewards.shortening import transcript
from learning.rewards.terms import LearnedTerm, Term
from learning.stats.paired import paired_interval
from learning.types import Task, Trajectory
from webapp.challengers.attempts import Examiner
from webapp.deployments.models import Candidate

SHOWN, _RESULT_SHOWN = 20, 200


@dataclass(frozen=True, eq=False)
class Case:
    """None is a call that failed."""

    task: Task
    champion: str | None
    challenger: str | None
    played: tuple[Trajectory | None, Trajectory | None] = (None, None)
    dropped: str = ""
    """Why the environment could not finish one of the two episodes."""

    def answer_of(self, side: int) -> Answer:
        reply = (self.champion, self.challenger)[side]
        return replace(self.task, played=self.played[side]), reply or ""

    def _said(self, side: int) -> str | None:
        reply, played = (self.champion, self.challenger)[side], self.played[side]
        said = transcript(played, _RESULT_SHOWN) if played else reply
        return said and storable_text(said)

    def shown(self) -> dict[str, Any]:
        return {
            "trace_id": self.task.trace_id,
            "turn": len(self.task.prompt.messages),
            "query": self.task.query[-500:],
            "reference": self.task.reference,
            "champion": self._said(0),
            "challenger": self._said(1),
        }


Pair = tuple[Case, float, float]
"""With the champion's score and the challenger's."""


def answer(tasks: Sequence[Task], champion: Candidate, challenger: Candidate) -> list[Case]:
    examiner, cases = Examiner(champion.project), []
    sides = [examiner.attempts(it, tasks) for it in (champion, challenger)]
    for task, old, new in zip(tasks, *sides, strict=True):
        (before, was), (after, now) = (it.answer or (task, None) for it in (old, new))
        played = (before.played, after.played)
        cases.append(Case(task, was, now, played, old.dropped or new.dropped))
    return cases


class Scores:
    """Each term scores each case once, whichever figures ask for it."""

    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        self._known: dict[tuple[str, Case], tuple[Score, Score]] = {}

    def of(self, term: Term, cases: Sequence[Case]) -> list[tuple[Score, Score]]:
        if isinstance(term, LearnedTerm):
            term = term.model_copy(update={"only_without_reference": False})
        name = term.model_dump_json()
        new = [case for case in cases if (name, case) not in self._known]
        before = self._grader.score(term, [it.answer_of(0) for it in new])
        after = self._grader.score(term, [it.answer_of(1) for it in new])
        self._known |= {(name, it): (a, b) for it, a, b in zip(new, before, after, strict=True)}
        return [self._known[name, case] for case in cases]

    def pairs(self, terms: Sequence[Term], cases: Sequence[Case]) -> list[Pair]:
        """By the terms' weighted mean. A failed judge drops a task; a failed challenger gets 0."""
        weights, found = [term.weight for term in terms], []
        for case, *scores in zip(cases, *(self.of(term, cases) for term in terms), strict=True):
            old, new = ([it[side].value for it in scores] for side in (0, 1))
            if case.champion is not None and None not in (*old, *new):
                answered = case.challenger is not None
                found.append((case, fmean(old, weights), answered * fmean(new, weights)))
        return found

    def newly_tripped(self, term: Term, cases: Sequence[Case]) -> list[Case]:
        scores = self.of(term, cases)
        if failure := next((new.error for _, new in scores if new.error), ""):
            raise UserError(f"The veto “{term.name}” could not be checked. {failure}")
        return [
            case
            for case, (old, new) in zip(cases, scores, strict=True)
            if new.value is not None
            and new.value < PASS_MARK
            and (old.value is None or old.value >= PASS_MARK)
        ]


def figures(pairs: Sequence[Pair], champion_names: set[str] | None = None) -> dict[str, Any]:
    """References that are the named champion's own good outputs can show a loss, never a gain."""
    changes = [new - old for _, old, new in pairs]
    gains = [
        change
        if case.task.corrected or case.task.reference_model not in (champion_names or ())
        else min(change, 0)
        for (case, _, _), change in zip(pairs, changes, strict=True)
    ]
    return {
        "tasks": len(pairs),
        "champion": fmean(old for _, old, _ in pairs),
        "challenger": fmean(new for _, _, new in pairs),
        "interval": [paired_interval(gains)[0], paired_interval(changes)[1]],
        "better": sum(gain > 0 for gain in gains),
        "worse": sum(change < 0 for change in changes),
    }
