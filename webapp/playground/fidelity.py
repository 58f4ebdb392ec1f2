"""Measures how well the environment answers held-out conversations."""

from learning.environments import fidelity
from learning.environments.fidelity_records import ReplayCoverage
from learning.errors import UserError
from learning.types.json_values import storable
from webapp.core.jobs import State
from webapp.environments.building import as_recorded_task, environment_for
from webapp.environments.observed_tools import RECENT_TRACES, traces_with_tools
from webapp.playground.findings import FidelityFindings
from webapp.playground.models import FidelityCheck
from webapp.rubrics.judges import judge_for
from webapp.traces.models import Split


def run_fidelity_check(job: FidelityCheck) -> None:
    """Measure replay, and the simulated tools and users if the job asks for them."""
    project = job.project
    recordings = environment_for(project, judge_for).recordings
    held_out = project.traces.filter(split=Split.HELD_OUT)
    unseen = [as_recorded_task(trace) for trace in traces_with_tools(held_out, RECENT_TRACES)]
    if not unseen:
        raise UserError("No held-out conversation has tools yet: send more traces.")

    coverage = fidelity.replay_coverage(recordings, unseen)
    findings = FidelityFindings(
        conversations=len(unseen),
        replay={tool: ReplayCoverage.model_validate(counts) for tool, counts in coverage.items()},
    )
    if job.simulate:
        findings.tools = fidelity.measure_simulated_tools(judge_for(project), recordings, unseen)
        if not job.update_if_held():
            return
        findings.users = fidelity.measure_simulated_users(judge_for(project), unseen)
    job.end(State.DONE, findings=storable(findings.as_json(), set()))
