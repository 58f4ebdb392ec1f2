"""Scores traces with the rubric version of a rule."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from learning.rewards.grader import Grade, Grader
from learning.rewards.score import Score
from learning.rewards.terms import CheckTerm, LearnedTerm, Term
from learning.types import Answer, Message, Prompt, Reply, Task
from webapp.datasets.gathering import GatherOptions, gather
from webapp.evals.outcomes import Flag, Outcome
from webapp.rubrics.assessing import assess_turns, grade_turns, recorded_answers
from webapp.rubrics.grading import build_grader
from webapp.rubrics.models import RubricVersion
from webapp.traces.models import Split, Trace, Verdict

_REFIT_SECONDS = 600
_CHECKS_FOR_DEGENERATE_TEXT = ("no_repetition", "not_stock")


@dataclass(frozen=True)
class _FittedGrader:
    grader: Grader
    fitted_at: float


# Fitting the learned term takes seconds, and a busy rule has a round every few.
_fitted_by_rule: dict[int, _FittedGrader] = {}


class RubricScorer:
    """The `Scorer` that flags a trace at its first wrong reply, or else passes it as a whole."""

    def __init__(self, rule_pk: int, version: RubricVersion) -> None:
        rubric = version.rubric
        reward_model = None
        if any(isinstance(term, LearnedTerm) for term in rubric.terms):
            reward_model = _recently_fitted_grader(rule_pk, version).reward_model
        grader = build_grader(version.project, rubric, fitted_on=[])
        self._grader = replace(grader, reward_model=reward_model)

    def score(self, traces: Sequence[Trace]) -> list[Outcome]:
        graded = grade_turns(self._grader, [recorded_answers(trace) for trace in traces])
        return [self._outcome(grades) for grades in graded]

    def judge_is_up(self) -> bool:
        message: Message = {"role": "user", "content": f"Say hello. ({uuid.uuid4()})"}
        answer = Answer(Task("", Prompt.of([message])), Reply("Hello."))
        [grade] = self._grader.grade([answer], ranked=False)
        return not grade.overall.retryable

    def _outcome(self, grades: dict[int, Grade]) -> Outcome:
        assessment = assess_turns((turn, grade.overall) for turn, grade in grades.items())
        score = assessment.score
        if score.value is None:
            return Outcome(score)

        applied = [
            term
            for term in self._grader.rubric.terms
            if term.role != "audit"
            and any(grade.scores[term.name].value is not None for grade in grades.values())
        ]
        names = frozenset(term.name for term in applied)
        verdict = Verdict.GOOD if assessment.first_wrong is None else Verdict.BAD
        flags = [Flag(verdict, assessment.first_wrong, score.reason)]
        if any(_can_pass_a_reply(term) for term in applied):
            return Outcome(score, flags, names)

        # A failure is still flagged. To count only failures would make a pass rate of 0%.
        return Outcome(Score(), flags if verdict == Verdict.BAD else [], names)


def _can_pass_a_reply(term: Term) -> bool:
    """Say whether the term checks more than that the text is not degenerate."""
    is_guard = isinstance(term, CheckTerm) and term.check in _CHECKS_FOR_DEGENERATE_TEXT
    return term.role == "reward" or not is_guard


def _recently_fitted_grader(rule_pk: int, version: RubricVersion) -> Grader:
    """Return a grader whose learned term is fitted on the labels that no judge gave."""
    cached = _fitted_by_rule.get(rule_pk)
    if cached and time.monotonic() - cached.fitted_at <= _REFIT_SECONDS:
        return cached.grader

    project = version.project
    rubric = version.rubric
    learned_terms = [term for term in rubric.terms if isinstance(term, LearnedTerm)]
    sources = set(project.preferences.training_sources) - {"judge"}
    tasks = gather(project, Split.TRAIN, GatherOptions(sources=sources, branches=True)).tasks
    grader = build_grader(project, rubric, terms=learned_terms, fitted_on=tasks)
    _fitted_by_rule[rule_pk] = _FittedGrader(grader, time.monotonic())
    return grader
