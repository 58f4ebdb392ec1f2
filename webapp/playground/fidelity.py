"""Measures how well the environment answers held-out conversations."""

from typing import Any

from learning.environments import fidelity
from learning.errors import UserError
from learning.types.json_values import storable
from webapp.core.jobs import State
from webapp.environments.building import as_lender, environment_for
from webapp.environments.observed_tools import RECENT, agent_traces
from webapp.playground.models import FidelityCheck
from webapp.rubrics.judges import judge_for
from webapp.traces.models import Split


def run_fidelity_check(job: FidelityCheck) -> None:
    project = job.project
    recordings = environment_for(project, judge_for).recordings
    unseen = [*map(as_lender, agent_traces(project.traces.filter(split=Split.HELD_OUT), RECENT))]
    if not unseen:
        raise UserError("No held-out conversation has tools yet: send more traces.")
    findings: dict[str, Any] = {
        "conversations": len(unseen),
        "replay": fidelity.replay_coverage(recordings, unseen),
    }
    if job.simulate:
        findings["tools"] = fidelity.tool_likeness(judge_for(project), recordings, unseen)
        if not job.update_if_held():
            return
        findings["users"] = fidelity.user_likeness(judge_for(project), unseen)
    job.end(State.DONE, findings=storable(findings, set()))
