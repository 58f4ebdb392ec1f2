"""Gives problems their names. A name that a person has typed is never replaced."""

from learning.clients.inference import InferenceError
from learning.errors import UserError
from learning.problems.naming import judged_names, keywords
from learning.problems.wording import possible_keywords
from learning.types.json_values import storable_text
from webapp.problems.descriptions import text_of_failure, typical_labels
from webapp.problems.embedding import embed
from webapp.problems.holding import holding
from webapp.problems.models import NamedBy, Problem, ProblemSearch
from webapp.rubrics.judges import has_own_judge, judge_for


def name_by_keywords(job: ProblemSearch) -> None:
    """Name the new problems, and those whose keywords have gone with deleted conversations."""
    problems = list(job.project.problems.all())
    if all(problem.named_by in (NamedBy.JUDGE, NamedBy.PERSON) for problem in problems):
        return

    descriptions = {problem: _descriptions_of(problem) for problem in problems}
    for problem, own in descriptions.items():
        if not _needs_keywords(problem, own):
            continue
        others = [text for other in problems if other != problem for text in descriptions[other]]
        _store_name(job, problem, ", ".join(keywords(own, embed, others)), NamedBy.KEYWORDS)


def _needs_keywords(problem: Problem, descriptions: list[str]) -> bool:
    if problem.named_by != NamedBy.KEYWORDS:
        return not problem.named_by
    still_there = possible_keywords(" ".join(descriptions))
    return not problem.name or not possible_keywords(problem.name) <= still_there


def name_by_judge(job: ProblemSearch) -> str:
    """Have the project's judge, if it has one, replace the keywords. Return its error, if any."""
    project = job.project
    problems = list(project.problems.filter(named_by=NamedBy.KEYWORDS))
    if not problems or not has_own_judge(project):
        return ""

    descriptions = [_descriptions_of(problem) for problem in problems]
    try:
        names = judged_names(judge_for(project), descriptions)
    except UserError as error:
        names = [InferenceError(str(error))] * len(problems)

    message = ""
    for problem, name in zip(problems, names, strict=True):
        if isinstance(name, InferenceError):
            message = f"The judge could not name every problem, so keywords do. {name}"
        else:
            _store_name(job, problem, storable_text(name), NamedBy.JUDGE)
    return message


def _descriptions_of(problem: Problem) -> list[str]:
    return [text_of_failure(label).description for label in typical_labels(problem)]


def _store_name(job: ProblemSearch, problem: Problem, name: str, named_by: NamedBy) -> None:
    with holding(job):
        row = Problem.objects.filter(pk=problem.pk).exclude(named_by=NamedBy.PERSON)
        row.update(name=name, named_by=named_by)
