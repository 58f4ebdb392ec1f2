"""Keeps what trials have shown of each judged or learned term, for every page that uses one."""

from typing import Any

from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, Rubric, Term, measured_by
from learning.types import digest
from webapp.projects.models import Project
from webapp.rubrics.findings import CalibrationRow
from webapp.rubrics.judges import judge_name
from webapp.rubrics.records import DoubtfulTerm, TermMetrics


def store_calibration(*, project: Project, term: Term, row: CalibrationRow) -> None:
    """Store a term's latest measurement, in place of any earlier one."""
    metrics = TermMetrics(
        auc=row.auc,
        auc_interval=row.auc_interval,
        may_be_chance=row.may_be_chance,
        labels=row.agreement.items,
    )
    project.calibrations.update_or_create(
        key=_calibration_key(project, term),
        defaults={"figures": metrics.as_json()},
    )


def doubtful_terms(project: Project, rubric: Rubric) -> list[DoubtfulTerm]:
    """Return the terms that may be no better than chance, and judges that nobody has measured."""
    doubtful = []
    for term in rubric.terms:
        if not isinstance(term, JudgeTerm | RankTerm | LearnedTerm):
            continue

        key = _calibration_key(project, term)
        calibration = project.calibrations.filter(key=key).first()
        if calibration is None:
            if not isinstance(term, LearnedTerm):
                doubtful.append(DoubtfulTerm(name=term.name, kind=term.kind))
            continue

        metrics = calibration.metrics
        if metrics.may_be_chance:
            doubtful_term = DoubtfulTerm(
                name=term.name,
                kind=term.kind,
                auc=metrics.auc,
                auc_interval=metrics.auc_interval,
                may_be_chance=True,
                labels=metrics.labels,
            )
            doubtful.append(doubtful_term)
    return doubtful


def doubtful_terms_as_json(project: Project, rubric: Rubric) -> list[dict[str, Any]]:
    """Return the `doubtful_terms` as JSON."""
    return [term.as_json() for term in doubtful_terms(project, rubric)]


def _calibration_key(project: Project, term: Term) -> str:
    """Identify what was measured. Another model, wording or set of examples is another judge."""
    if isinstance(term, LearnedTerm):
        return digest([measured_by(term)])

    examples = term.model_dump().get("examples")
    return digest([measured_by(term), judge_name(project), examples])
