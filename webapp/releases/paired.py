"""Both candidates' replies to the same tasks, and the figures that compare them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

from learning.errors import UserError
from learning.rewards.grader import PASS_MARK, Grader
from learning.rewards.score import Score
from learning.rewards.terms import LearnedTerm, ReferenceTerm, Term
from learning.rewards.truncation import transcript
from learning.stats.paired import paired_interval
from learning.types import Answer, Reply, Task
from learning.types.json_values import storable_text
from webapp.deployments.models import Candidate
from webapp.evals.evaluator import Evaluator

SHOWN = 20
_RESULT_SHOWN = 200


@dataclass(frozen=True, eq=False)
class Case:
    """A side has no answer where its call failed."""

    task: Task
    champion: Answer | None
    challenger: Answer | None
    dropped: str = ""
    """Why the environment could not finish one of the two episodes."""

    def shown(self) -> dict[str, Any]:
        return {
            "trace_id": self.task.trace_id,
            "turn": self.task.prompt.turn,
            "query": self.task.prompt.query[-500:],
            "reference": self.task.reference.text,
            "champion": self.champion and _shown(self.champion),
            "challenger": self.challenger and _shown(self.challenger),
        }


def _shown(answer: Answer) -> str:
    trajectory = answer.trajectory
    return storable_text(transcript(trajectory, _RESULT_SHOWN) if trajectory else answer.reply.text)


class Pair(NamedTuple):
    """A case with each side's score."""

    case: Case
    champion: float
    challenger: float


def answer(tasks: Sequence[Task], champion: Candidate, challenger: Candidate) -> list[Case]:
    evaluator = Evaluator(champion.project)
    sides = [evaluator.attempts(candidate, tasks) for candidate in (champion, challenger)]
    return [
        Case(task, old.answer, new.answer, old.dropped or new.dropped)
        for task, old, new in zip(tasks, *sides, strict=True)
    ]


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
        champions = [case.champion or Answer(case.task, Reply()) for case in new]
        challengers = [case.challenger or Answer(case.task, Reply()) for case in new]
        scores = zip(self._score(term, champions), self._score(term, challengers), strict=True)
        self._known.update(zip([(name, case) for case in new], scores, strict=True))
        return [self._known[name, case] for case in cases]

    def _score(self, term: Term, answers: Sequence[Answer]) -> list[Score]:
        scores = self._grader.score(term, answers)
        if not (isinstance(term, ReferenceTerm) and term.match == "meaning"):
            return scores
        # Credit for a near miss guides training, but a wrong answer is no gain over an empty one.
        return [
            replace(score, value=0.0) if score.value and score.value < PASS_MARK else score
            for score in scores
        ]

    def pairs(self, terms: Sequence[Term], cases: Sequence[Case]) -> list[Pair]:
        """Score by the terms' weighted mean.

        A failed judge drops a task, and a failed challenger gets 0. A term that cannot read one of
        the two replies, as a check on text cannot read a tool call, stands back for that task.
        """
        pairs = []
        for case, *scores in zip(cases, *(self.of(term, cases) for term in terms), strict=True):
            failed = any(old.error or new.error for old, new in scores)
            known = [
                (old.value, new.value, term.weight)
                for term, (old, new) in zip(terms, scores, strict=True)
                if old.value is not None and new.value is not None
            ]
            if case.champion and known and not failed:
                old, new, weights = zip(*known, strict=True)
                challenger = fmean(new, weights) if case.challenger else 0.0
                pairs.append(Pair(case, fmean(old, weights), challenger))
        return pairs

    def failures(self, terms: Sequence[Term], cases: Sequence[Case]) -> int:
        """Count the cases on which the champion's call or a term's scoring failed."""
        return sum(
            not case.champion or any(old.error or new.error for old, new in scores)
            for case, *scores in zip(cases, *(self.of(term, cases) for term in terms), strict=True)
        )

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


def is_own_reference(task: Task, names: Collection[str]) -> bool:
    """Say whether the reference is a reply, flagged good, of a model with one of these names."""
    return not task.reference.corrected and task.reference.model in names


def by_unit(pairs: Sequence[Pair], values: Sequence[float]) -> list[float]:
    """Return the mean of `values` in each conversation or group. Only those are independent."""
    units = defaultdict[str, list[float]](list)
    for pair, value in zip(pairs, values, strict=True):
        units[pair.case.task.unit].append(value)
    return [fmean(own) for own in units.values()]


def figures(pairs: Sequence[Pair], champion_names: Collection[str] = ()) -> dict[str, Any]:
    """References that are the named champion's own good outputs can show a loss, never a gain."""
    changes = [pair.challenger - pair.champion for pair in pairs]
    gains = [
        min(change, 0) if is_own_reference(pair.case.task, champion_names) else change
        for pair, change in zip(pairs, changes, strict=True)
    ]
    champion = by_unit(pairs, [pair.champion for pair in pairs])
    lowest = paired_interval(by_unit(pairs, gains))[0]
    highest = paired_interval(by_unit(pairs, changes))[1]
    return {
        "tasks": len(pairs),
        "units": len(champion),
        "champion": fmean(champion),
        "challenger": fmean(by_unit(pairs, [pair.challenger for pair in pairs])),
        "interval": [lowest, highest],
        "better": sum(gain > 0 for gain in gains),
        "worse": sum(change < 0 for change in changes),
    }
