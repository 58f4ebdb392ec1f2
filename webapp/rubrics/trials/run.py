"""Runs a trial: grades the labelled cases with the draft and with the rubric in use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from learning.datasets.task_ids import prompt_id, prompt_part_of
from learning.errors import UserError
from learning.rewards.grader import Grade
from learning.rewards.score import Score
from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, Rubric, Term
from learning.types import Task
from webapp.core.jobs import State
from webapp.datasets.leakage import reserved_prompt_ids
from webapp.rubrics.assessing import assess_turns, grade_turns
from webapp.rubrics.calibration_warnings import store_calibration
from webapp.rubrics.findings import CalibrationRow, TrialFindings, TrialVerdict
from webapp.rubrics.from_labels import reviewer_sources
from webapp.rubrics.grading import build_grader, new_embedder, training_tasks
from webapp.rubrics.judge_allowance import judge_allowance
from webapp.rubrics.models import ROLLOUT_GROUPS_KEPT, Trial, current_rubric
from webapp.rubrics.trials.calibration import (
    VERDICTS_LISTED,
    calibration_row,
    describe_verdict,
    rank_calibration_row,
    verdict_name,
)
from webapp.rubrics.trials.cases import MOST_TURNS, LabelledCase, labelled_cases
from webapp.rubrics.trials.reversals import find_reversal
from webapp.traces.models import Split

if TYPE_CHECKING:
    from learning.rewards.reward_model.types import Embed

AGENT_JUDGE_CALLS = 400
AGENT_JUDGE_TOKENS = 500_000
_AGENT_TURNS = 100

_CaseGrades = list[dict[int, Grade]]
"""Each case's grades, by turn."""


@dataclass(frozen=True)
class _Grades:
    draft: _CaseGrades
    saved: _CaseGrades
    draft_without_examples: _CaseGrades


def run_trial(job: Trial) -> None:
    """Try the job's draft beside the rubric in use, and end the job with the findings."""
    if job.is_by_agent:
        with judge_allowance(calls=AGENT_JUDGE_CALLS, tokens=AGENT_JUDGE_TOKENS):
            _try_draft(job, most_turns=_AGENT_TURNS)
    else:
        _try_draft(job, most_turns=MOST_TURNS)


def _try_draft(job: Trial, *, most_turns: int) -> None:
    project = job.project
    draft = job.rubric
    saved = current_rubric(project).rubric
    tasks = training_tasks(project)
    cases = labelled_cases(project, [draft, saved], most_turns)
    groups = list(project.rollout_groups.all()[:ROLLOUT_GROUPS_KEPT])
    if job.is_by_agent:
        # With drafts made for it, an agent could read a held-out prompt's answer from the counts.
        held_out = reserved_prompt_ids(project, Split.VALIDATION)
        cases = [case for case in cases if case.answers[max(case.answers)].task.id not in held_out]
        groups = [group for group in groups if prompt_id(group.messages) not in held_out]
    if not cases and not groups:
        raise UserError("There is nothing to try it on: review some conversations first.")

    # All the graders share one embedder, so that each text is embedded once.
    embed = None
    if any(isinstance(term, LearnedTerm) for term in draft.terms + saved.terms):
        embed = new_embedder()

    grades = _grade_cases(job, saved, cases, tasks, embed)
    if grades is None:
        return

    changed_verdicts = _changed_verdicts(cases, grades)
    findings = TrialFindings(
        label_count=len(cases),
        label_sources=reviewer_sources(project),
        calibrations=_calibrate(job, cases, grades),
        change_count=len(changed_verdicts),
        changed_verdicts=changed_verdicts[:VERDICTS_LISTED],
    )

    if groups:
        saved_grader = build_grader(project, saved, fitted_on=tasks, embed=embed)
        draft_grader = build_grader(project, draft, fitted_on=tasks, embed=embed)
        reversals = [
            find_reversal(group, saved=saved_grader, draft=draft_grader) for group in groups
        ]
        findings.group_count = len(groups)
        findings.reversals = [reversal for reversal in reversals if reversal]

    job.end(State.DONE, findings=findings.as_json())


def _grade_cases(
    job: Trial,
    saved: Rubric,
    cases: list[LabelledCase],
    tasks: list[Task],
    embed: "Embed | None",
) -> _Grades | None:
    """Grade the cases with each distinct rubric. Return None if the job is lost or cancelled."""
    draft = job.rubric
    rubrics = [draft, saved, _without_examples(draft)]

    results: list[_CaseGrades] = []
    for position, rubric in enumerate(rubrics):
        first_equal = rubrics.index(rubric)
        if first_equal < position:
            results.append(results[first_equal])
            continue

        case_grades = _cross_validate(job, rubric, cases, tasks, embed)
        if case_grades is None:
            return None
        results.append(case_grades)

    draft_grades, saved_grades, grades_without_examples = results
    return _Grades(draft_grades, saved_grades, grades_without_examples)


def _without_examples(rubric: Rubric) -> Rubric:
    terms: list[Term] = []
    for term in rubric.terms:
        if isinstance(term, JudgeTerm):
            terms.append(term.model_copy(update={"examples": None}))
        else:
            terms.append(term)
    return Rubric(terms=terms)


def _cross_validate(
    job: Trial,
    rubric: Rubric,
    cases: list[LabelledCase],
    tasks: list[Task],
    embed: "Embed | None",
) -> _CaseGrades | None:
    """Grade each fold of the cases with a reward model that was fitted without it."""
    grades_by_position: dict[int, dict[int, Grade]] = {}
    for fold in sorted({case.fold for case in cases}):
        if not job.update_if_held():
            return None

        positions = [position for position, case in enumerate(cases) if case.fold == fold]
        fold_cases = [cases[position] for position in positions]
        other_tasks = _tasks_apart_from(fold_cases, tasks)
        grader = build_grader(job.project, rubric, fitted_on=other_tasks, embed=embed)

        fold_grades = grade_turns(grader, [case.answers for case in fold_cases])
        grades_by_position.update(zip(positions, fold_grades, strict=True))
    return [grades_by_position[position] for position in range(len(cases))]


def _tasks_apart_from(cases: list[LabelledCase], tasks: list[Task]) -> list[Task]:
    """Return the tasks that share neither a trace nor an opening with any of the cases."""
    trace_ids = set()
    openings = set()
    for case in cases:
        trace_ids.add(case.trace.external_id)
        for answer in case.answers.values():
            openings.add(prompt_part_of(answer.task.id))

    return [
        task
        for task in tasks
        if task.trace_id not in trace_ids and prompt_part_of(task.id) not in openings
    ]


def _calibrate(job: Trial, cases: list[LabelledCase], grades: _Grades) -> list[CalibrationRow]:
    """Measure the whole draft and then each term, and store each term's result for other pages."""
    project = job.project
    whole_rubric = calibration_row(cases, _case_scores(grades.draft))
    whole_rubric.term = None
    rows = [whole_rubric]

    for term in job.rubric.terms:
        if isinstance(term, RankTerm):
            row = rank_calibration_row(project, term)
        else:
            row = calibration_row(cases, _case_scores(grades.draft, term))
        row.term = term.name

        if isinstance(term, JudgeTerm) and term.examples:
            scores = _case_scores(grades.draft_without_examples, term)
            row.without_examples = calibration_row(cases, scores)
        if row.auc is not None and not job.is_by_agent:
            store_calibration(project=project, term=term, row=row)
        rows.append(row)
    return rows


def _changed_verdicts(cases: list[LabelledCase], grades: _Grades) -> list[TrialVerdict]:
    draft_scores = _case_scores(grades.draft)
    saved_scores = _case_scores(grades.saved)

    changed = []
    for case, draft_score, saved_score in zip(cases, draft_scores, saved_scores, strict=True):
        if verdict_name(draft_score) != verdict_name(saved_score):
            verdict = describe_verdict(case, draft_score)
            verdict.previous_verdict = verdict_name(saved_score)
            changed.append(verdict)
    return changed


def _case_scores(case_grades: _CaseGrades, term: Term | None = None) -> list[Score]:
    """Return each case's score from one term, or from the whole rubric."""
    scores = []
    for grade_by_turn in case_grades:
        turn_scores = []
        for turn, grade in grade_by_turn.items():
            score = grade.scores[term.name] if term else grade.overall
            turn_scores.append((turn, score))
        scores.append(assess_turns(turn_scores).score)
    return scores
