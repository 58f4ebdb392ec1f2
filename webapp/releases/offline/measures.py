"""The measures of the offline comparison. Each is a set of tasks, scored by one signal."""

from dataclasses import dataclass

from learning.errors import UserError
from learning.rewards.score import PASS_MARK
from learning.rewards.terms import Term
from learning.types import Task
from webapp.evals.evaluator import MAX_FAILURE_SHARE
from webapp.releases.evidence import OfflineMeasure, PairedMetrics
from webapp.releases.models import Release
from webapp.releases.offline import held_out
from webapp.releases.offline.cases import Case, excerpts_of
from webapp.releases.offline.scoring import CaseScorer, ScoredCase, paired_metrics
from webapp.releases.status import MIN_UNITS

FAILED_CONVERSATIONS = "failed conversations"


@dataclass(frozen=True)
class _MeasurePlan:
    """Which cases a measure scores and by which terms, with how far it can be trusted."""

    name: str
    terms: list[Term]
    cases: list[Case]
    at_random: bool
    decides: bool = True
    uses_references: bool = False


def compute_measures(
    release: Release,
    scorer: CaseScorer,
    tasks: held_out.HeldOut,
    cases: list[Case],
    audit_terms: list[Term],
    failure_terms: list[Term],
) -> list[OfflineMeasure]:
    """Return each measure that has a scored task, with the most trusted one first."""
    reference_terms: list[Term] = [release.rubric_version.rubric.reference_term]
    referenced = cases_for(tasks.referenced, cases)
    drawn = [case for case in referenced if case.task.id in tasks.drawn]
    picked = [case for case in referenced if case.task.id not in tasks.drawn]
    # Reviewers tend to pick the champion's failures, so picked references flatter a challenger.
    # They decide only while too few were drawn at random.
    enough_drawn = len({case.task.sampling_unit for case in drawn}) >= MIN_UNITS

    plans = [
        _MeasurePlan(
            name="held-out references",
            terms=reference_terms,
            cases=drawn if enough_drawn else referenced,
            at_random=enough_drawn,
            uses_references=True,
        ),
        _MeasurePlan(
            name="audit terms",
            terms=audit_terms,
            cases=cases_for(tasks.sample, cases),
            at_random=True,
        ),
        _MeasurePlan(
            name=FAILED_CONVERSATIONS,
            terms=failure_terms,
            cases=cases_for(tasks.failed, cases),
            at_random=False,
        ),
        _MeasurePlan(
            name="picked references",
            terms=reference_terms,
            cases=picked if enough_drawn else [],
            at_random=False,
            decides=False,
            uses_references=True,
        ),
    ]
    measures = []
    for plan in plans:
        if measure := _compute_measure(release, scorer, plan, label_counts=tasks.sources):
            measures.append(measure)
    return measures


def cases_for(tasks: list[Task], cases: list[Case]) -> list[Case]:
    """Return the case of each task that has one, in the order of the tasks."""
    by_task_id = {case.task.id: case for case in cases}
    return [by_task_id[task.id] for task in tasks if task.id in by_task_id]


def _compute_measure(
    release: Release,
    scorer: CaseScorer,
    plan: _MeasurePlan,
    label_counts: dict[str, int],
) -> OfflineMeasure | None:
    """Score a plan's cases. Return None if none was scored, and raise if too many failed."""
    total = len(plan.cases)
    errors = scorer.count_failures(plan.terms, plan.cases)
    if errors > MAX_FAILURE_SHARE * total:
        raise UserError(f"Only {total - errors} of {total} held-out tasks could be scored.")
    scored_cases = scorer.score(plan.terms, plan.cases)
    if not scored_cases:
        return None

    champion_names = release.champion.known_as if plan.uses_references else set()
    overall = paired_metrics(plan.name, scored_cases, champion_names)
    regressions = [scored.case for scored in scored_cases if scored.challenger < scored.champion]
    return OfflineMeasure(
        **overall.model_dump(),
        at_random=plan.at_random,
        decides=plan.decides,
        errors=errors,
        sources=label_counts if plan.uses_references else {},
        regressions=excerpts_of(regressions),
        by_champion=_slice_by_champion(scored_cases, champion_names),
        by_tag=_slice_by_tag(release, scored_cases, champion_names),
    )


def _slice_by_champion(
    scored_cases: list[ScoredCase],
    champion_names: set[str],
) -> list[PairedMetrics]:
    """Compare the tasks on which the champion is right apart from those on which it is wrong."""
    slices = {
        "right": [scored for scored in scored_cases if scored.champion >= PASS_MARK],
        "wrong": [scored for scored in scored_cases if scored.champion < PASS_MARK],
    }
    return [
        paired_metrics(name, members, champion_names) for name, members in slices.items() if members
    ]


def _slice_by_tag(
    release: Release,
    scored_cases: list[ScoredCase],
    champion_names: set[str],
) -> list[PairedMetrics]:
    tasks = [scored.task for scored in scored_cases]
    slices = []
    for tag, task_ids in held_out.task_ids_by_tag(release.project, tasks).items():
        tagged = [scored for scored in scored_cases if scored.task.id in task_ids]
        slices.append(paired_metrics(tag, tagged, champion_names))
    return slices
