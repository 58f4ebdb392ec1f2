"""What calibration has shown of each judged or learned term, for every page that uses one."""

from typing import Any

from learning.conversation import digest
from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, Rubric, Term, substance
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_name


def _key(project: Project, term: Term) -> str:
    """Another model, wording or set of examples is another judge."""
    judged = (
        [judge_name(project), term.model_dump()["examples"]] if isinstance(term, JudgeTerm) else []
    )
    return digest([substance(term), *judged])


def remember(*, project: Project, term: Term, figures: dict[str, Any]) -> None:
    kept = {name: figures[name] for name in ("auc", "auc_interval", "may_be_chance")}
    kept["labels"] = figures["agreement"]["items"]
    project.calibrations.update_or_create(key=_key(project, term), defaults={"figures": kept})


def doubts(project: Project, rubric: Rubric) -> list[dict[str, Any]]:
    """Terms that may be no better than chance, and judges that nobody has measured."""
    found = []
    for term in rubric.terms:
        if isinstance(term, RankTerm):
            found.append({"name": term.name, "ranks": True})
        elif isinstance(term, JudgeTerm | LearnedTerm):
            known = project.calibrations.filter(key=_key(project, term)).first()
            if known.figures["may_be_chance"] if known else isinstance(term, JudgeTerm):
                found.append({"name": term.name} | (known.figures if known else {}))
    return found
