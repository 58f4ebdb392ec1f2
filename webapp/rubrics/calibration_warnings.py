"""What calibration has shown of each judged or learned term, for every page that uses one."""

from typing import Any

from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, Rubric, Term, substance
from learning.types import digest
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_name


def _key(project: Project, term: Term) -> str:
    """Another model, wording or set of examples is another judge."""
    if isinstance(term, LearnedTerm):
        return digest([substance(term)])
    return digest([substance(term), judge_name(project), term.model_dump().get("examples")])


def remember(*, project: Project, term: Term, figures: dict[str, Any]) -> None:
    kept = {name: figures[name] for name in ("auc", "auc_interval", "may_be_chance")}
    kept["labels"] = figures["agreement"]["items"]
    project.calibrations.update_or_create(key=_key(project, term), defaults={"figures": kept})


def doubts(project: Project, rubric: Rubric) -> list[dict[str, Any]]:
    """Terms that may be no better than chance, and judges that nobody has measured."""
    found = []
    for term in rubric.terms:
        if isinstance(term, JudgeTerm | RankTerm | LearnedTerm):
            known = project.calibrations.filter(key=_key(project, term)).first()
            if known.figures["may_be_chance"] if known else not isinstance(term, LearnedTerm):
                found.append(
                    {"name": term.name, "kind": term.kind} | (known.figures if known else {})
                )
    return found
