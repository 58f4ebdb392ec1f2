"""Runs a release's offline comparison, by signals that training did not optimise."""

from statistics import fmean

from learning.errors import UserError
from learning.rewards.score import PASS_MARK
from learning.rewards.terms import (
    ConsensusTerm,
    JudgeTerm,
    LearnedTerm,
    RankTerm,
    ReferenceTerm,
    Term,
)
from webapp.deployments.reconciler import prepare_for_traffic
from webapp.evals.evaluator import MAX_FAILURE_SHARE
from webapp.releases.audit_terms import independent_audit_terms
from webapp.releases.evidence import EpisodeCounts, OfflineEvidence, OfflineMeasure, TermComparison
from webapp.releases.models import Release
from webapp.releases.offline import held_out
from webapp.releases.offline.cases import Case, answer_tasks, excerpts_of
from webapp.releases.offline.decision import decide_by_measures, measure_with_gain
from webapp.releases.offline.measures import cases_for, compute_measures
from webapp.releases.offline.sanity_checks import (
    check_challenger_is_readable,
    check_champion_passes_its_own,
)
from webapp.releases.offline.scoring import CaseScorer, paired_metrics
from webapp.releases.pins import task_of
from webapp.releases.status import MIN_TASKS, GateDecision, Status
from webapp.review.assignment import request_held_out
from webapp.rubrics.grading import build_grader
from webapp.rubrics.judges import has_own_judge

_AVOIDS_THE_FAILURE = JudgeTerm(
    name="Avoids the failure",
    role="audit",
    criterion=(
        "The reply is a right next step under the assistant's instructions, and makes none of the "
        "mistakes that the failed attempt, the bad replies or the reviewers' notes show."
    ),
)


def compare_offline(release: Release) -> GateDecision[OfflineEvidence]:
    """Decide on LIVE, REJECTED or INCONCLUSIVE. Raise `UserError` if nothing can be measured."""
    project = release.project
    rubric = release.rubric_version.rubric
    audit_terms = independent_audit_terms(release)
    if release.rule.live_metric == "audit" and not audit_terms:
        raise UserError("The live test is to go by audit terms, but none was kept out of training.")
    prepare_for_traffic(release.challenger)

    # 1. The pinned cases come first, so that a challenger that fails one uses up no held-out task.
    if failed_pins := _failed_pins(release):
        reason = (
            f"The challenger fails {len(failed_pins)} of the {project.pins.count()} pinned cases."
        )
        evidence = OfflineEvidence(failed_pins=excerpts_of(failed_pins))
        return GateDecision(Status.REJECTED, reason, evidence)

    # 2. Choose the held-out tasks.
    failure_terms = _terms_for_failures(release, audit_terms)
    chosen = held_out.choose_tasks(
        project,
        [release.challenger],
        release.salt,
        with_sample=bool(audit_terms),
        with_failures=bool(failure_terms),
    )
    tasks = chosen.tasks
    if len(tasks) < MIN_TASKS:
        reason = (
            f"Only {len(tasks)} held-out tasks can be scored, and the gate needs {MIN_TASKS}: "
            "review more conversations, or add an audit term."
        )
        return GateDecision(Status.INCONCLUSIVE, reason, OfflineEvidence())

    # 3. Have both candidates answer them. The learned term is only a stand-in for labels, and costs
    # an embedder, so it is scored only as a veto.
    terms: list[Term] = [
        term
        for term in rubric.terms
        if not isinstance(term, ConsensusTerm)
        and (term.role == "veto" or not isinstance(term, LearnedTerm | RankTerm))
    ]
    scorer = CaseScorer(build_grader(project, rubric, terms=terms))
    all_cases = answer_tasks(tasks, release.champion, release.challenger)
    cases = [case for case in all_cases if not case.dropped]
    dropped = [case for case in all_cases if case.dropped]
    if len(cases) < MIN_TASKS:
        reason = (
            f"The environment could finish only {len(cases)} held-out episodes, and the gate needs "
            f"{MIN_TASKS}: make the tools live or simulated. {dropped[0].dropped}"
        )
        return GateDecision(Status.INCONCLUSIVE, reason, OfflineEvidence())

    # 4. Stop if the scores would show a broken server or measure, and not the challenger.
    check_challenger_is_readable(release.challenger, cases)
    by_reference = scorer.score([rubric.reference_term], cases_for(chosen.referenced, cases))
    check_champion_passes_its_own(release.champion, by_reference)

    # 5. Measure.
    measures = compute_measures(
        release,
        scorer,
        tasks=chosen,
        cases=cases,
        audit_terms=audit_terms,
        failure_terms=failure_terms,
    )
    held_out.count_use(project=project, tasks=tasks)
    evidence = OfflineEvidence(
        measures=measures,
        terms=_compare_terms(scorer, terms, cases, audit_terms),
        earlier_challengers=chosen.median_uses,
        pins=project.pins.count(),
        episodes=_count_episodes(cases, dropped),
    )

    # 6. Decide. A veto rejects whatever the measures say.
    vetoes = [term for term in terms if term.role == "veto"]
    for veto in vetoes:
        if tripped := scorer.newly_tripped(veto, cases):
            reason = (
                f"The challenger trips the veto “{veto.name}” on {len(tripped)} held-out tasks "
                "where the champion does not."
            )
            evidence.vetoed = excerpts_of(tripped)
            return GateDecision(Status.REJECTED, reason, evidence)

    status, reason = decide_by_measures(measures, release.rule)
    if status == Status.INCONCLUSIVE:
        _request_more_labels(release, measures)
    if status == Status.LIVE and len(dropped) > MAX_FAILURE_SHARE * len(all_cases):
        # Episodes are dropped where a candidate left the recorded path, so the rest is no fair
        # sample.
        if release.rule.offline_gain:
            status = Status.INCONCLUSIVE
        reason = (
            f"No loss shows, and no gain can: the environment dropped {len(dropped)} of "
            f"{len(all_cases)} held-out tasks. {dropped[0].dropped}"
        )
    elif status == Status.LIVE and measure_with_gain(measures):
        evidence.verdict = "better"
    return GateDecision(status, reason, evidence)


def _request_more_labels(release: Release, measures: list[OfflineMeasure]) -> None:
    """Ask for twice the held-out labels, if the challenger leads by too little to tell."""
    for measure in measures:
        is_by_labels = measure.decides and bool(measure.sources)
        if is_by_labels and measure.challenger > measure.champion:
            request_held_out(project=release.project, count=2 * (measure.units or measure.tasks))


def _failed_pins(release: Release) -> list[Case]:
    """Return the pinned cases on which the challenger's reply is not the expected one."""
    pins = list(release.project.pins.all())
    tasks = [task_of(pin) for pin in pins]
    cases = answer_tasks(tasks, release.champion, release.challenger)
    check_challenger_is_readable(release.challenger, cases)

    grader = build_grader(release.project, release.rubric_version.rubric, terms=[])
    failed = []
    for pin, case in zip(pins, cases, strict=True):
        term = ReferenceTerm.model_validate({"name": "Pin", "match": pin.match})
        [score] = grader.score(term, [case.challenger_or_empty])
        if score.error:
            raise UserError(f"A pinned case could not be scored. {score.error}")
        if score.value is None or score.value < PASS_MARK:
            failed.append(case)
    return failed


def _terms_for_failures(release: Release, audit_terms: list[Term]) -> list[Term]:
    """Return the terms that score tasks from failed conversations.

    A failure has no reference, so only a judge that was not trained on can show a gain on it.
    """
    judges: list[Term] = [term for term in audit_terms if isinstance(term, JudgeTerm)]
    if judges:
        return judges
    if has_own_judge(release.project):
        return [_AVOIDS_THE_FAILURE]
    return []


def _compare_terms(
    scorer: CaseScorer,
    terms: list[Term],
    cases: list[Case],
    audit_terms: list[Term],
) -> list[TermComparison]:
    """Compare the candidates by each term alone, and mark the terms that training optimised."""
    comparisons = []
    for term in terms:
        if scored_cases := scorer.score([term], cases):
            metrics = paired_metrics(term.name, scored_cases)
            trained_on = term.role != "audit" and term not in audit_terms
            comparisons.append(TermComparison(**metrics.model_dump(), trained_on=trained_on))
    return comparisons


def _count_episodes(cases: list[Case], dropped: list[Case]) -> EpisodeCounts | None:
    """Count the episodes that both candidates finished, or return None if no task was one."""
    champion_turns = []
    challenger_turns = []
    for case in cases:
        champion = case.champion_or_empty.trajectory
        challenger = case.challenger_or_empty.trajectory
        if champion and challenger:
            champion_turns.append(champion.turns)
            challenger_turns.append(challenger.turns)

    if champion_turns:
        turns = (fmean(champion_turns), fmean(challenger_turns))
        return EpisodeCounts(finished=len(champion_turns), dropped=len(dropped), turns=turns)
    if dropped:
        return EpisodeCounts(finished=0, dropped=len(dropped), turns=(None, None))
    return None
