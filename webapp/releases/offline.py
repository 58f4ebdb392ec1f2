"""The paired comparison on held-out tasks, by signals that training did not optimise."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from learning.conversation import Task
from learning.errors import UserError
from learning.formats.json_values import storable_text
from learning.rewards.rubric import PASS_MARK, Grader
from learning.rewards.terms import LearnedTerm, ReferenceTerm, Term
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


@dataclass(frozen=True)
class _Case:
    """A task with both candidates' replies. None is a call that failed."""

    task: Task
    champion: str | None
    challenger: str | None

    def shown(self) -> dict[str, Any]:
        return {
            "trace_id": self.task.trace_id,
            "query": self.task.query[-500:],
            "reference": self.task.reference,
            "champion": self.champion and storable_text(self.champion),
            "challenger": self.challenger and storable_text(self.challenger),
        }


def compare(release: Release) -> Finding:
    project, rubric = release.project, release.rubric_version.rubric
    sources, adapter = project.preferences.training_sources, release.challenger.adapter
    lineage = adapter.lineage() if adapter else []
    trained_with = project.rubric_versions.filter(number__in=[a.rubric_version for a in lineage])
    audits = rubric.independent_audits([version.rubric for version in trained_with])
    vetoes = [term for term in rubric.terms if term.role == "veto"]
    references = [term for term in rubric.terms if isinstance(term, ReferenceTerm)]

    # A judge's labels are no evidence: the same judge may have been the reward.
    held_out = tasks_of(project, Split.HELD_OUT, {Source.REVIEWER, *sources} - {Source.JUDGE})
    # A prompt can have trained under one group before it came again under a held-out one.
    trained = {task_id for adapter in lineage for task_id in adapter.task_ids}
    unseen = [task for task in held_out.tasks if task.id not in trained]
    tasks = [task for task in unseen if task.reference is not None or audits]
    tasks = sorted(tasks, key=lambda task: task.reference is not None)[-_MAX_TASKS:]
    if len(tasks) < MIN_TASKS:
        reason = (
            f"Only {len(tasks)} held-out tasks can be scored, and the gate needs {MIN_TASKS}: "
            "review more conversations, or add an audit term."
        )
        return Finding(Status.INCONCLUSIVE, reason, {})

    needs_labels = any(isinstance(term, LearnedTerm) for term in vetoes)
    labelled = tasks_of(project, Split.TRAIN, sources).tasks if needs_labels else []
    grader = grader_for(project, rubric, [*audits, *vetoes], labelled)
    replies = (_answers(candidate, tasks) for candidate in (release.champion, release.challenger))
    cases = [_Case(*parts) for parts in zip(tasks, *replies, strict=True)]

    measures = []
    if referenced := [case for case in cases if case.task.reference is not None]:
        term: Term = references[0] if references else ReferenceTerm(name="Reference")
        found = _measure(grader, [term], referenced, release.champion.known_as)
        measures.append(found | {"name": "held-out references", "sources": held_out.sources})
    if audits:
        measures.append(_measure(grader, audits, cases, set()) | {"name": "audit terms"})

    for term in vetoes:
        if tripped := _newly_tripped(grader, term, cases):
            reason = (
                f"The challenger trips the veto “{term.name}” on {len(tripped)} held-out tasks "
                "where the champion does not."
            )
            shown = [case.shown() for case in tripped[:_SHOWN_REGRESSIONS]]
            return Finding(Status.REJECTED, reason, {"measures": measures, "vetoed": shown})
    return _decide(measures)


def _decide(measures: list[dict[str, Any]]) -> Finding:
    """Any measure can reject. Only the first with enough tasks can show a gain."""

    def finding(status: Status, verdict: str, measure: dict[str, Any]) -> Finding:
        detail = f"on {measure['tasks']} tasks ({in_points(*measure['interval'])})"
        return Finding(status, f"{verdict} by {measure['name']}, {detail}.", {"measures": measures})

    for measure in measures:
        if measure["interval"][1] < 0:
            return finding(Status.REJECTED, "The challenger is worse", measure)
    main = next((measure for measure in measures if measure["tasks"] >= MIN_TASKS), measures[-1])
    if main["interval"][0] > 0:
        return finding(Status.LIVE, "The challenger is better", main)
    return finding(Status.INCONCLUSIVE, "No clear difference shows", main)


def _answers(candidate: Candidate, tasks: Sequence[Task]) -> list[str | None]:
    longest = max(len(text.encode()) for t in tasks for text in (t.output, t.reference or ""))
    # A token is about four bytes, so this leaves room for twice the longest reply seen.
    settings = {"temperature": 0, "max_tokens": min(8 + longest // 2, 2048)}
    asked = [{"messages": task.prompt.messages, **settings} for task in tasks]
    replies = Served.of(candidate).answer_all(asked)
    failures = [reply for reply in replies if not isinstance(reply, str)]
    if len(failures) > _MOST_FAILURES * len(tasks):
        raise UserError(f"{candidate} failed {len(failures)} of {len(tasks)} tasks. {failures[0]}")
    return [reply if isinstance(reply, str) else None for reply in replies]


def _measure(
    grader: Grader, terms: list[Term], cases: list[_Case], champion_names: set[str]
) -> dict[str, Any]:
    before = _values(grader, terms, [(case.task, case.champion or "") for case in cases])
    after = _values(grader, terms, [(case.task, case.challenger or "") for case in cases])
    # A challenger that fails to answer scores nothing, where a failed judge only drops the task.
    pairs = [
        (case, old, 0.0 if case.challenger is None else new)
        for case, old, new in zip(cases, before, after, strict=True)
        if case.champion is not None and old is not None and new is not None
    ]
    if len(pairs) < (1 - _MOST_FAILURES) * len(cases):
        raise UserError(f"Only {len(pairs)} of {len(cases)} held-out tasks could be scored.")
    changes = [new - old for _, old, new in pairs]
    # The champion's own good outputs can show a regression, but never a gain.
    gains = [
        change
        if case.task.corrected or case.task.reference_model not in champion_names
        else min(change, 0)
        for (case, _, _), change in zip(pairs, changes, strict=True)
    ]
    worse = [case for case, old, new in pairs if new < old]
    return {
        "tasks": len(pairs),
        "errors": len(cases) - len(pairs),
        "champion": fmean(old for _, old, _ in pairs),
        "challenger": fmean(new for _, _, new in pairs),
        "interval": [paired_interval(gains)[0], paired_interval(changes)[1]],
        "better": sum(gain > 0 for gain in gains),
        "worse": len(worse),
        "regressions": [case.shown() for case in worse[:_SHOWN_REGRESSIONS]],
    }


def _values(
    grader: Grader, terms: list[Term], answers: list[tuple[Task, str]]
) -> list[float | None]:
    """The terms' weighted mean for each answer, or None where a term gave no score."""
    weights, values = [term.weight for term in terms], list[float | None]()
    for scores in zip(*(grader.score(term, answers) for term in terms), strict=True):
        known = [score.value for score in scores if score.value is not None]
        values.append(fmean(known, weights) if len(known) == len(terms) else None)
    return values


def _newly_tripped(grader: Grader, term: Term, cases: list[_Case]) -> list[_Case]:
    if isinstance(term, LearnedTerm):
        term = term.model_copy(update={"only_without_reference": False})
    before = _values(grader, [term], [(case.task, case.champion or "") for case in cases])
    after = grader.score(term, [(case.task, case.challenger or "") for case in cases])
    if failure := next((score.error for score in after if score.error), ""):
        raise UserError(f"The veto “{term.name}” could not be checked. {failure}")
    return [
        case
        for case, was, now in zip(cases, before, after, strict=True)
        if now.value is not None and now.value < PASS_MARK and (was is None or was >= PASS_MARK)
    ]
