"""Stops an offline comparison whose scores would say nothing about the challenger."""

from collections.abc import Sequence
from statistics import fmean, mode

from learning.environments.served_agent import read_served_message
from learning.errors import UserError
from learning.rewards.check import breaks_schema
from learning.rewards.score import PASS_MARK
from learning.stats.intervals import wilson_interval
from learning.types import Answer
from webapp.deployments.models import Candidate
from webapp.releases.offline.cases import Case
from webapp.releases.offline.scoring import ScoredCase, is_own_reference, means_by_unit

_MAX_UNREADABLE_SHARE = 0.5


def check_challenger_is_readable(challenger: Candidate, cases: Sequence[Case]) -> None:
    """Raise `UserError` if most of the challenger's replies are empty or unreadable.

    Wrong replies are the model's fault, but these are the server's.
    """
    diagnoses = [_serving_fault(case.challenger) for case in cases if case.challenger]
    faults = [fault for fault in diagnoses if fault]
    if len(faults) > _MAX_UNREADABLE_SHARE * len(cases):
        commonest_fault = mode(faults)
        raise UserError(
            f"The serving is broken: {len(faults)} of {len(cases)} replies by {challenger} are "
            f"empty or unreadable, so they were not scored. {commonest_fault}",
        )


def _serving_fault(answer: Answer) -> str:
    """Say why a reply cannot be read and what to check, or return "" if it can be."""
    reply = answer.reply
    if answer.trajectory and answer.trajectory.messages:
        # An episode's first turn stands for it, since it may rightly end with no reply.
        reply = read_served_message(answer.trajectory.messages[0])

    if reply.malformed:
        return "Its tool calls were left as text: check the server's --tool-call-parser."
    if reply.had_think_block and not answer.task.prompt.recorded_reply.had_think_block:
        return (
            "Their reasoning was left in their content, unlike production's: start the server "
            "with --reasoning-parser."
        )
    if not reply.text and reply.reasoning:
        return (
            "They hold reasoning and no content: check the server's --reasoning-parser, the "
            "candidate's thinking setting and the requests' max_tokens."
        )
    if not reply.text:
        return "They have no content: check the server's chat template and the requests' stop."
    if breaks_schema(reply, answer.task.prompt.settings):
        return (
            "They are not the JSON that response_format asks for: check that the server enforces "
            "it, and that max_tokens leaves room."
        )
    return ""


def check_champion_passes_its_own(champion: Candidate, scored_cases: Sequence[ScoredCase]) -> None:
    """Raise `UserError` if the champion mostly fails to match its own replies that were good."""
    own_cases = [
        scored for scored in scored_cases if is_own_reference(scored.task, champion.known_as)
    ]
    if not own_cases:
        return
    passes = [float(scored.champion >= PASS_MARK) for scored in own_cases]
    unit_pass_rates = means_by_unit(own_cases, passes)
    pass_rate = fmean(unit_pass_rates)
    _, highest_pass_rate = wilson_interval(pass_rate, len(unit_pass_rates))
    if highest_pass_rate < PASS_MARK:
        raise UserError(
            f"The measure or the serving is broken: {champion} matches only {pass_rate:.0%} of its "
            f"own {len(own_cases)} replies that were flagged good. Check that it is served as in "
            "production, and that the rubric's reference term suits these answers.",
        )
