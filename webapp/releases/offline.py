"""The paired comparison on held-out tasks, by a signal that training did not optimise."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from learning.conversation import Task
from learning.errors import UserError
from learning.formats.json_records import storable_text
from learning.rewards.rubric import PASS_MARK, Grader
from learning.rewards.terms import LearnedTerm, ReferenceTerm, Rubric, Term
from learning.stats.paired import paired_interval
from webapp.deployments.models import Candidate
from webapp.deployments.serving import Served
from webapp.releases.finding import Finding, in_points
from webapp.releases.models import Release, Status
from webapp.rubrics.grading import grader_for
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Source, Split

MIN_TASKS, _MAX_TASKS = 20, 1000
_MOST_FAILURES, _SHOWN_REGRESSIONS = 0.1, 20

Replies = list[str | None]
Values = list[float | None]


def compare(release: Release) -> Finding:
    project, rubric = release.project, release.rubric_version.rubric
    sources = project.preferences.training_sources
    # A judge's labels are no evidence: the same judge may have been the reward.
    held_out = tasks_of(project, Split.HELD_OUT, {Source.REVIEWER, *sources} - {Source.JUDGE})
    tasks = [task for task in held_out.tasks if task.reference is not None]
    references = [term for term in rubric.terms if isinstance(term, ReferenceTerm)]
    signal: list[Term] = [references[0] if references else ReferenceTerm(name="Reference")]
    measure = "agreement with held-out references"
    if len(tasks) < MIN_TASKS:
        signal, measure = rubric.independent_audits(_trained_with(release)), "audit terms"
        if not signal or len(held_out.tasks) < MIN_TASKS:
            reason = (
                f"Only {len(tasks)} held-out tasks have a reference, and the gate needs "
                f"{MIN_TASKS}: review more conversations, or add an audit term."
            )
            return Finding(Status.INCONCLUSIVE, reason, {})
        tasks = held_out.tasks
    tasks = tasks[-_MAX_TASKS:]

    vetoes = [term for term in rubric.terms if term.role == "veto"]
    needs_labels = any(isinstance(term, LearnedTerm) for term in vetoes)
    trained_on = tasks_of(project, Split.TRAIN, sources).tasks if needs_labels else []
    grader = grader_for(project, rubric, [*signal, *vetoes], trained_on)
    old, new = _answers(release.champion, tasks), _answers(release.challenger, tasks)

    before, after = (_values(grader, signal, tasks, replies) for replies in (old, new))
    # A challenger that fails to answer scores nothing, where a failed judge only drops the task.
    after = [0.0 if reply is None else value for reply, value in zip(new, after, strict=True)]
    pairs = {
        i: (a, b)
        for i, (a, b) in enumerate(zip(before, after, strict=True))
        if a is not None and b is not None
    }
    if len(pairs) < (1 - _MOST_FAILURES) * len(tasks):
        raise UserError(
            f"Only {len(pairs)} of {len(tasks)} tasks could be scored: check the judge."
        )
    low, high = paired_interval([b - a for a, b in pairs.values()])
    worse = [i for i, (a, b) in pairs.items() if b < a]
    evidence = {
        "measure": measure,
        "sources": held_out.sources,
        "tasks": len(pairs),
        "errors": len(tasks) - len(pairs),
        "champion": fmean(a for a, _ in pairs.values()),
        "challenger": fmean(b for _, b in pairs.values()),
        "interval": [low, high],
        "better": sum(b > a for a, b in pairs.values()),
        "worse": len(worse),
        "regressions": [_case(tasks[i], old[i], new[i]) for i in worse[:_SHOWN_REGRESSIONS]],
    }

    for term in vetoes:
        if tripped := _newly_tripped(grader, term, tasks, old, new):
            evidence["regressions"] = [
                _case(tasks[i], old[i], new[i]) for i in tripped[:_SHOWN_REGRESSIONS]
            ]
            reason = (
                f"The challenger trips the veto “{term.name}” on {len(tripped)} held-out tasks "
                "where the champion does not."
            )
            return Finding(Status.REJECTED, reason, evidence)
    detail = f"on {len(pairs)} held-out tasks ({in_points(low, high)})"
    if low > 0:
        return Finding(Status.LIVE, f"The challenger is better {detail}.", evidence)
    if high < 0:
        return Finding(Status.REJECTED, f"The challenger is worse {detail}.", evidence)
    return Finding(Status.INCONCLUSIVE, f"No clear difference shows {detail}.", evidence)


def _trained_with(release: Release) -> list[Rubric]:
    """The rubrics that the challenger's adapter and its ancestors have optimised."""
    numbers, adapter = [], release.challenger.adapter
    while adapter:
        numbers.append(adapter.rubric_version)
        adapter = adapter.parent
    versions = release.project.rubric_versions.filter(number__in=numbers)
    return [version.rubric for version in versions]


def _answers(candidate: Candidate, tasks: Sequence[Task]) -> Replies:
    longest = max(len(text.encode()) for t in tasks for text in (t.output, t.reference or ""))
    # A token is about four bytes, so this leaves room for twice the longest reply seen.
    settings = {"temperature": 0, "max_tokens": min(8 + longest // 2, 2048)}
    asked = [{"messages": task.prompt.messages, **settings} for task in tasks]
    replies = Served.of(candidate).answer_all(asked)
    failures = [reply for reply in replies if not isinstance(reply, str)]
    if len(failures) > _MOST_FAILURES * len(tasks):
        raise UserError(f"{candidate} failed {len(failures)} of {len(tasks)} tasks. {failures[0]}")
    return [reply if isinstance(reply, str) else None for reply in replies]


def _values(grader: Grader, terms: list[Term], tasks: Sequence[Task], replies: Replies) -> Values:
    """The terms' weighted mean for each reply, or None where there is no reply or no score."""
    answers = [(task, reply or "") for task, reply in zip(tasks, replies, strict=True)]
    columns = [grader.score(term, answers) for term in terms]
    values: Values = []
    for reply, *scores in zip(replies, *columns, strict=True):
        known = [score.value for score in scores if score.value is not None]
        complete = reply is not None and len(known) == len(terms)
        values.append(fmean(known, [term.weight for term in terms]) if complete else None)
    return values


def _newly_tripped(
    grader: Grader, term: Term, tasks: Sequence[Task], old: Replies, new: Replies
) -> list[int]:
    if isinstance(term, LearnedTerm):
        term = term.model_copy(update={"only_without_reference": False})
    before = _values(grader, [term], tasks, old)
    after = grader.score(
        term, [(task, reply or "") for task, reply in zip(tasks, new, strict=True)]
    )
    if failure := next((score.error for score in after if score.error), ""):
        raise UserError(f"The veto “{term.name}” could not be checked. {failure}")
    return [
        i
        for i, (was, now) in enumerate(zip(before, after, strict=True))
        if now.value is not None and now.value < PASS_MARK and (was is None or was >= PASS_MARK)
    ]


def _case(task: Task, old: str | None, new: str | None) -> dict[str, Any]:
    return {
        "trace_id": task.id.rpartition("#")[0],
        "query": task.query[-500:],
        "reference": task.reference,
        "champion": old and storable_text(old),
        "challenger": new and storable_text(new),
    }
