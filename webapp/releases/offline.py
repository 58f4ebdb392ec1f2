"""The paired comparison on held-out tasks, by signals that training did not optimise."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from learning.errors import UserError
from learning.rewards.grader import PASS_MARK
from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, ReferenceTerm, Term
from learning.types import Answer, Reply
from webapp.deployments.reconciler import prepare
from webapp.evals.evaluator import MOST_FAILURES
from webapp.releases import held_out
from webapp.releases.grading import audits_for
from webapp.releases.models import Release
from webapp.releases.paired import SHOWN, Case, Pair, Scores, answer, figures
from webapp.releases.pins import task_of
from webapp.releases.rule import ReleaseRule
from webapp.releases.sanity_checks import (
    check_challenger_is_readable,
    check_champion_passes_its_own,
)
from webapp.releases.status import MIN_TASKS, MIN_UNITS, GateDecision, Status, in_points
from webapp.rubrics.grading import build_grader
from webapp.rubrics.judges import has_own_judge

FAILURES = "failed conversations"
_AVOIDS_THE_FAILURE = JudgeTerm(
    name="Avoids the failure",
    role="audit",
    criterion=(
        "The reply is a right next step under the assistant's instructions, and makes none of the "
        "mistakes that the failed attempt, the bad replies or the reviewers' notes show."
    ),
)


def compare(release: Release) -> GateDecision:
    project = release.project
    rubric = release.rubric_version.rubric
    audits = audits_for(release)
    if release.rule.live_metric == "audit" and not audits:
        raise UserError("The live test is to go by audit terms, but none was kept out of training.")
    prepare(release.challenger)
    if failed := _failed_pins(release):
        reason = f"The challenger fails {len(failed)} of the {project.pins.count()} pinned cases."
        return GateDecision(Status.REJECTED, reason, {"failed_pins": _shown(failed)})
    failure_terms = _terms_for_failures(release, audits)
    chosen = held_out.choose(
        project,
        [release.challenger],
        release.salt,
        with_sample=bool(audits),
        with_failures=bool(failure_terms),
    )
    if len(tasks := chosen.tasks) < MIN_TASKS:
        reason = (
            f"Only {len(tasks)} held-out tasks can be scored, and the gate needs {MIN_TASKS}: "
            "review more conversations, or add an audit term."
        )
        return GateDecision(Status.INCONCLUSIVE, reason, {})

    vetoes = [term for term in rubric.terms if term.role == "veto"]
    # The learned term is only a stand-in for labels, and costs an embedder.
    terms = [
        term
        for term in rubric.terms
        if term in vetoes or not isinstance(term, LearnedTerm | RankTerm)
    ]
    scores = Scores(build_grader(project, rubric, terms=terms))
    every = answer(tasks, release.champion, release.challenger)
    cases = [it for it in every if not it.dropped]
    dropped = [it for it in every if it.dropped]
    if len(cases) < MIN_TASKS:
        reason = (
            f"The environment could finish only {len(cases)} held-out episodes, and the gate needs "
            f"{MIN_TASKS}: make the tools live or simulated. {dropped[0].dropped}"
        )
        return GateDecision(Status.INCONCLUSIVE, reason, {})
    check_challenger_is_readable(release.challenger, cases)
    by_id = {case.task.id: case for case in cases}
    referenced = [by_id[task.id] for task in chosen.referenced if task.id in by_id]
    check_champion_passes_its_own(
        release.champion, scores.pairs([rubric.reference_term], referenced)
    )
    measures = _measures(release, scores, chosen, audits, failure_terms, by_id)
    held_out.count_use(project=project, tasks=tasks)
    evidence = {
        "measures": measures,
        "terms": [
            figures(pairs)
            | {"name": term.name, "trained_on": term not in audits and term.role != "audit"}
            for term in terms
            if (pairs := scores.pairs([term], cases))
        ],
        "earlier_challengers": chosen.usual_uses,
        "pins": project.pins.count(),
        "episodes": _about_episodes(cases, dropped),
    }
    for term in vetoes:
        if tripped := scores.newly_tripped(term, cases):
            reason = (
                f"The challenger trips the veto “{term.name}” on {len(tripped)} held-out tasks "
                "where the champion does not."
            )
            return GateDecision(Status.REJECTED, reason, evidence | {"vetoed": _shown(tripped)})
    status, reason = _decide(measures, release.rule)
    if status == Status.LIVE and len(dropped) > MOST_FAILURES * len(every):
        # They are where a candidate left the recorded path, so the rest is no fair sample.
        status = Status.INCONCLUSIVE if release.rule.offline_gain else status
        reason = (
            f"No loss shows, and no gain can: the environment dropped {len(dropped)} of "
            f"{len(every)} held-out tasks. {dropped[0].dropped}"
        )
    return GateDecision(status, reason, evidence)


def _terms_for_failures(release: Release, audits: list[Term]) -> list[Term]:
    """A failure has no reference, so only a judge that was not trained on can show a gain on it."""
    if judges := [term for term in audits if isinstance(term, JudgeTerm)]:
        return [*judges]
    return [_AVOIDS_THE_FAILURE] if has_own_judge(release.project) else []


def _about_episodes(cases: Sequence[Case], dropped: Sequence[Case]) -> dict[str, Any] | None:
    both = [
        (case.champion.trajectory, case.challenger.trajectory)
        for case in cases
        if case.champion
        and case.champion.trajectory
        and case.challenger
        and case.challenger.trajectory
    ]
    if not (both or dropped):
        return None
    turns = [fmean(pair[side].turns for pair in both) if both else None for side in (0, 1)]
    return {"played": len(both), "dropped": len(dropped), "turns": turns}


def _shown(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [case.shown() for case in cases[:SHOWN]]


def _failed_pins(release: Release) -> list[Case]:
    pins = list(release.project.pins.all())
    cases = answer([task_of(pin) for pin in pins], release.champion, release.challenger)
    check_challenger_is_readable(release.challenger, cases)
    grader = build_grader(release.project, release.rubric_version.rubric, terms=[])
    failed = []
    for pin, case in zip(pins, cases, strict=True):
        term = ReferenceTerm.model_validate({"name": "Pin", "match": pin.match})
        [score] = grader.score(term, [case.challenger or Answer(case.task, Reply())])
        if score.error:
            raise UserError(f"A pinned case could not be scored. {score.error}")
        if (score.value or 0) < PASS_MARK:
            failed.append(case)
    return failed


def _measures(
    release: Release,
    scores: Scores,
    chosen: held_out.HeldOut,
    audits: list[Term],
    failure_terms: list[Term],
    cases: dict[str, Case],
) -> list[dict[str, Any]]:
    """Each says whether a gain may be read from it, and whether its tasks were drawn at random."""
    reference: list[Term] = [release.rubric_version.rubric.reference_term]
    drawn = [task for task in chosen.referenced if task.id in chosen.drawn and task.id in cases]
    enough = len({task.unit for task in drawn}) >= MIN_UNITS
    picked = [task for task in chosen.referenced if not (enough and task.id in chosen.drawn)]
    measures = []
    for name, terms, tasks, at_random in (
        ("held-out references", reference, drawn if enough else picked, enough),
        ("audit terms", audits, chosen.sample, True),
        (FAILURES, failure_terms, chosen.failed, False),
        ("picked references", reference, picked if enough else [], False),
    ):
        own = [cases[task.id] for task in tasks if task.id in cases]
        errors = scores.failures(terms, own)
        if errors > MOST_FAILURES * len(own):
            raise UserError(
                f"Only {len(own) - errors} of {len(own)} held-out tasks could be scored."
            )
        if not (pairs := scores.pairs(terms, own)):
            continue
        names = release.champion.known_as if terms is reference else set()
        worse = [pair.case for pair in pairs if pair.challenger < pair.champion]
        about = {
            "name": name,
            "at_random": at_random,
            "decides": name != "picked references",
            "errors": errors,
            "sources": chosen.sources if names else {},
            "regressions": _shown(worse),
        }
        measures.append(figures(pairs, names) | about | _slices(release, pairs, names))
    return measures


def _slices(release: Release, pairs: list[Pair], names: set[str]) -> dict[str, Any]:
    right = {case.task.id for case, old, _ in pairs if old >= PASS_MARK}
    tasks = [case.task for case, _, _ in pairs]
    kinds = {
        "by_champion": {"right": right, "wrong": {task.id for task in tasks} - right},
        "by_tag": held_out.by_tag(release.project, tasks),
    }
    return {
        kind: [
            figures([pair for pair in pairs if pair[0].task.id in ids], names) | {"name": name}
            for name, ids in groups.items()
            if ids
        ]
        for kind, groups in kinds.items()
    }


def _decide(measures: list[dict[str, Any]], rule: ReleaseRule) -> tuple[Status, str]:
    """Any measure can reject.

    A gain is read from the first measure that has enough units, or from the failed conversations.
    """

    def reason(verdict: str, measure: dict[str, Any]) -> str:
        tasks = f"{measure['tasks']} tasks"
        if measure["units"] < measure["tasks"]:
            tasks += f" from {measure['units']} conversations or groups"
        how = (
            "drawn at random"
            if measure["at_random"]
            else "that were picked, and so estimate no gain"
        )
        interval = in_points(*measure["interval"])
        return f"{verdict} by {measure['name']}, on {tasks} {how} ({interval})."

    for measure in measures:
        if measure["interval"][1] < -rule.live_margin:
            return Status.REJECTED, reason("The challenger is worse", measure)
    deciding = [measure for measure in measures if measure["decides"]]
    large = [measure for measure in deciding if measure["units"] >= MIN_UNITS]
    if not large:
        units = max((measure["units"] for measure in deciding), default=0)
        return Status.INCONCLUSIVE, (
            f"The held-out tasks that can be scored come from only {units} conversations or "
            f"groups, and the gate needs {MIN_UNITS}, since tasks of one are not independent: "
            "review more conversations."
        )
    for measure in large:
        if (measure is large[0] or measure["name"] == FAILURES) and measure["interval"][0] > 0:
            return Status.LIVE, reason("The challenger does better", measure)
    status = Status.INCONCLUSIVE if rule.offline_gain else Status.LIVE
    return status, reason("No clear gain shows", large[0])
