"""The paired comparison on held-out tasks, by signals that training did not optimise."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from learning.errors import UserError
from learning.rewards.reference import score_reference
from learning.rewards.rubric import PASS_MARK
from learning.rewards.terms import LearnedTerm, RankTerm, ReferenceTerm, Term
from learning.types import Conversation, Task
from webapp.challengers.attempts import MOST_FAILURES
from webapp.deployments.reconciler import prepare
from webapp.projects.preferences import ReleaseRule
from webapp.releases import held_out
from webapp.releases.finding import MIN_TASKS, Finding, Status, in_points
from webapp.releases.grading import audits_for
from webapp.releases.models import Release
from webapp.releases.paired import SHOWN, Case, Pair, Scores, answer, figures
from webapp.rubrics.grading import grader_as_in_training


def compare(release: Release) -> Finding:
    project, rubric, audits = release.project, release.rubric_version.rubric, audits_for(release)
    if release.rule.live_metric == "audit" and not audits:
        raise UserError("The live test is to go by audit terms, but none was kept out of training.")
    prepare(release.challenger)
    if failed := _failed_pins(release):
        reason = f"The challenger fails {len(failed)} of the {project.pins.count()} pinned cases."
        return Finding(Status.REJECTED, reason, {"failed_pins": _shown(failed)})
    chosen = held_out.choose(project, [release.challenger], release.salt, with_sample=bool(audits))
    if len(tasks := chosen.tasks) < MIN_TASKS:
        reason = (
            f"Only {len(tasks)} held-out tasks can be scored, and the gate needs {MIN_TASKS}: "
            "review more conversations, or add an audit term."
        )
        return Finding(Status.INCONCLUSIVE, reason, {})

    vetoes = [term for term in rubric.terms if term.role == "veto"]
    # The learned term is only a stand-in for labels, and costs an embedder.
    terms = [
        it for it in rubric.terms if it in vetoes or not isinstance(it, LearnedTerm | RankTerm)
    ]
    scores = Scores(grader_as_in_training(project, rubric, terms))
    every = answer(tasks, release.champion, release.challenger)
    cases, dropped = [it for it in every if not it.dropped], [it for it in every if it.dropped]
    if len(cases) < MIN_TASKS:
        reason = (
            f"The environment could finish only {len(cases)} held-out episodes, and the gate needs "
            f"{MIN_TASKS}: make the tools live or simulated. {dropped[0].dropped}"
        )
        return Finding(Status.INCONCLUSIVE, reason, {})
    measures = _measures(release, scores, chosen, audits, {case.task.id: case for case in cases})
    held_out.count_use(project=project, tasks=tasks)
    evidence = {
        "measures": measures,
        "terms": [
            figures(pairs)
            | {"name": it.name, "trained_on": it not in audits and it.role != "audit"}
            for it in terms
            if (pairs := scores.pairs([it], cases))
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
            return Finding(Status.REJECTED, reason, evidence | {"vetoed": _shown(tripped)})
    status, reason = _decide(measures, release.rule)
    if status == Status.LIVE and len(dropped) > MOST_FAILURES * len(every):
        # They are where a candidate left the recorded path, so the rest is no fair sample.
        status = Status.INCONCLUSIVE if release.rule.offline_gain else status
        reason = (
            f"No loss shows, and no gain can: the environment dropped {len(dropped)} of "
            f"{len(every)} held-out tasks. {dropped[0].dropped}"
        )
    return Finding(status, reason, evidence)


def _about_episodes(cases: Sequence[Case], dropped: Sequence[Case]) -> dict[str, Any] | None:
    both = [(old, new) for old, new in (case.played for case in cases) if old and new]
    if not (both or dropped):
        return None
    turns = [fmean(pair[side].turns for pair in both) if both else None for side in (0, 1)]
    return {"played": len(both), "dropped": len(dropped), "turns": turns}


def _shown(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [case.shown() for case in cases[:SHOWN]]


def _failed_pins(release: Release) -> list[Case]:
    pins = list(release.project.pins.all())
    tasks = [
        Task(
            it.task_id,
            Conversation(it.messages, it.tools),
            reference=it.expected,
            trace_id=it.trace_id,
        )
        for it in pins
    ]
    failed = []
    for pin, case in zip(pins, answer(tasks, release.champion, release.challenger), strict=True):
        term = ReferenceTerm.model_validate({"name": "Pin", "match": pin.match})
        if (score_reference(term, pin.expected, case.challenger or "").value or 0) < PASS_MARK:
            failed.append(case)
    return failed


def _measures(
    release: Release,
    scores: Scores,
    chosen: held_out.HeldOut,
    audits: list[Term],
    cases: dict[str, Case],
) -> list[dict[str, Any]]:
    """Each says whether a gain may be read from it, and whether its tasks were drawn at random."""
    reference: list[Term] = [release.rubric_version.rubric.reference_term]
    drawn = [it for it in chosen.referenced if it.id in chosen.drawn and it.id in cases]
    enough = len(drawn) >= MIN_TASKS
    picked = [task for task in chosen.referenced if not (enough and task.id in chosen.drawn)]
    found = []
    for name, used, tasks, at_random in (
        ("held-out references", reference, drawn if enough else picked, enough),
        ("audit terms", audits, chosen.sample, True),
        ("picked references", reference, picked if enough else [], False),
    ):
        if not (tasks := [task for task in tasks if task.id in cases]):
            continue
        pairs = scores.pairs(used, [cases[task.id] for task in tasks])
        if len(pairs) < (1 - MOST_FAILURES) * len(tasks):
            raise UserError(f"Only {len(pairs)} of {len(tasks)} held-out tasks could be scored.")
        names = release.champion.known_as if used is reference else None
        about = {"name": name, "at_random": at_random, "decides": name != "picked references"}
        about |= {"errors": len(tasks) - len(pairs), "sources": chosen.sources if names else {}}
        worse = _shown([case for case, old, new in pairs if new < old])
        found.append(
            figures(pairs, names) | about | _slices(release, pairs, names) | {"regressions": worse}
        )
    return found


def _slices(release: Release, pairs: list[Pair], names: set[str] | None) -> dict[str, Any]:
    right = {case.task.id for case, old, _ in pairs if old >= PASS_MARK}
    tasks = [case.task for case, _, _ in pairs]
    kinds = {
        "by_champion": {"right": right, "wrong": {task.id for task in tasks} - right},
        "by_tag": held_out.by_tag(release.project, tasks),
    }
    return {
        kind: [
            figures([it for it in pairs if it[0].task.id in ids], names) | {"name": name}
            for name, ids in groups.items()
            if ids
        ]
        for kind, groups in kinds.items()
    }


def _decide(measures: list[dict[str, Any]], rule: ReleaseRule) -> tuple[Status, str]:
    """Any measure can reject. A gain is read from the first that has enough tasks."""

    def reason(verdict: str, measure: dict[str, Any]) -> str:
        how = (
            "drawn at random"
            if measure["at_random"]
            else "that were picked, and so estimate no gain"
        )
        interval = in_points(*measure["interval"])
        return f"{verdict} by {measure['name']}, on {measure['tasks']} tasks {how} ({interval})."

    deciding = [measure for measure in measures if measure["decides"]]
    for measure in measures:
        if measure["interval"][1] < -rule.live_margin:
            return Status.REJECTED, reason("The challenger is worse", measure)
    main = next((it for it in deciding if it["tasks"] >= MIN_TASKS), deciding[-1])
    if main["interval"][0] > 0:
        return Status.LIVE, reason("The challenger does better", main)
    status = Status.INCONCLUSIVE if rule.offline_gain else Status.LIVE
    return status, reason("No clear gain shows", main)
