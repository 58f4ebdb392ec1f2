"""Compares a draft's scores with reviewers' verdicts."""

from collections import Counter
from dataclasses import asdict

from learning.rewards.calibration import calibrate
from learning.rewards.rank import compare_pairs
from learning.rewards.score import PASS_MARK, Score
from learning.rewards.terms import RankTerm
from learning.types import Reply, Task
from learning.types.json_values import storable_text
from webapp.datasets.gathering import GatherOptions, gather
from webapp.projects.models import Project
from webapp.rubrics.findings import CalibrationRow, ReviewerAgreement, TrialVerdict, VerdictCounts
from webapp.rubrics.from_labels import reviewer_sources
from webapp.rubrics.judges import judge_for
from webapp.rubrics.trials.cases import MOST_LABELS, LabelledCase
from webapp.traces.models import Split

VERDICTS_LISTED = 30
_NO_VERDICT = "no verdict"
_LONGEST_REASON = 300


def verdict_name(score: Score) -> str:
    """Return "good", "bad", "error" or "no verdict"."""
    if score.value is None:
        return "error" if score.error else _NO_VERDICT
    return "good" if score.value >= PASS_MARK else "bad"


def describe_verdict(case: LabelledCase, score: Score) -> TrialVerdict:
    """Set the score's verdict beside the reviewer's."""
    reason = score.error or score.reason
    return TrialVerdict(
        trace_id=case.trace.external_id,
        question=case.trace.first_question,
        label="good" if case.is_good else "bad",
        verdict=verdict_name(score),
        reason=storable_text(reason[:_LONGEST_REASON]),
    )


def calibration_row(cases: list[LabelledCase], scores: list[Score]) -> CalibrationRow:
    """Measure the scores against the labels. A case that got no verdict does not count."""
    labelled_good = []
    values = []
    counts: Counter[str] = Counter()
    disagreements = []
    for case, score in zip(cases, scores, strict=True):
        described = describe_verdict(case, score)
        if described.verdict == _NO_VERDICT:
            continue

        labelled_good.append(case.is_good)
        values.append(score.value)
        counts[f"{described.label}_as_{described.verdict}"] += 1
        if described.verdict != described.label:
            disagreements.append(described)

    calibration = calibrate(labelled_good, values)
    return CalibrationRow(
        agreement=ReviewerAgreement.model_validate(asdict(calibration.agreement)),
        counts=VerdictCounts.model_validate(counts),
        auc=calibration.auc,
        auc_interval=calibration.auc_interval,
        may_be_chance=calibration.may_be_chance,
        disagreements=disagreements[:VERDICTS_LISTED],
    )


def rank_calibration_row(project: Project, term: RankTerm) -> CalibrationRow:
    """Measure a rank term on pairs of a bad reply and a good one.

    Each pair counts once. Its good and its bad reply take turns to be the one in question.
    """
    tasks = _tasks_with_good_and_bad_reply(project)
    traces = project.traces.filter(external_id__in=[task.trace_id for task in tasks])
    trace_by_id = {trace.external_id: trace for trace in traces}
    tasks = [task for task in tasks if task.trace_id in trace_by_id]

    cases = []
    pairs = []
    for position, task in enumerate(tasks):
        good_reply = task.reference.reply or Reply()
        bad_reply = task.reference.bad_replies[-1]
        is_good = position % 2 == 0
        if is_good:
            pairs.append((task.without_labels(), good_reply, bad_reply))
        else:
            pairs.append((task.without_labels(), bad_reply, good_reply))
        cases.append(LabelledCase(trace_by_id[task.trace_id], is_good, answers={}))

    scores = compare_pairs(judge_for(project), term, pairs)
    return calibration_row(cases, scores)


def _tasks_with_good_and_bad_reply(project: Project) -> list[Task]:
    options = GatherOptions(sources=reviewer_sources(project))
    tasks = []
    for split in (Split.TRAIN, Split.VALIDATION):
        for task in gather(project, split, options).tasks:
            if task.reference.reply and task.reference.bad_replies and not task.episode:
                tasks.append(task)
    return tasks[-MOST_LABELS:]
