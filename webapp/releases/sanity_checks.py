"""Stops an offline comparison whose figures would say nothing about the challenger."""

from collections.abc import Sequence
from statistics import fmean

from learning.environments.served_agent import read_served
from learning.errors import UserError
from learning.rewards.check import breaks_schema
from learning.rewards.grader import PASS_MARK
from learning.stats.agreement import wilson_interval
from learning.types import Answer
from webapp.deployments.models import Candidate
from webapp.releases.paired import Case, Pair, by_unit, is_own_reference

_MOST_UNREADABLE = 0.5


def check_challenger_is_readable(challenger: Candidate, cases: Sequence[Case]) -> None:
    """Wrong replies are the model's fault. Mostly empty or unreadable ones are the server's."""
    faults = [fault for case in cases if case.challenger and (fault := _fault(case.challenger))]
    if len(faults) > _MOST_UNREADABLE * len(cases):
        raise UserError(
            f"The serving is broken: {len(faults)} of {len(cases)} replies by {challenger} are "
            f"empty or unreadable, so they were not scored. {max(set(faults), key=faults.count)}"
        )


def _fault(answer: Answer) -> str:
    reply = answer.reply
    if answer.trajectory and answer.trajectory.messages:
        # An episode's first turn stands for it, since it may rightly end with no reply.
        reply = read_served(answer.trajectory.messages[0])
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


def check_champion_passes_its_own(champion: Candidate, pairs: Sequence[Pair]) -> None:
    """A champion should mostly agree with its own replies that were flagged good."""
    own = [pair for pair in pairs if is_own_reference(pair.case.task, champion.known_as)]
    passes = by_unit(own, [float(pair.champion >= PASS_MARK) for pair in own])
    if passes and wilson_interval(fmean(passes), len(passes))[1] < PASS_MARK:
        raise UserError(
            f"The measure or the serving is broken: {champion} matches only {fmean(passes):.0%} "
            f"of its own {len(own)} replies that were flagged good. Check that it is served as in "
            "production, and that the rubric's reference term suits these answers."
        )
