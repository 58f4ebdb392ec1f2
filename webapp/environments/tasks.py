from dataclasses import asdict
from typing import Any

from learning.environment import fidelity
from learning.environment.episode import Episode
from learning.environment.world import recorded_agent
from learning.errors import UserError
from learning.formats.json_values import storable
from webapp.celery import app
from webapp.challengers.attempts import Examiner
from webapp.datasets.gathering import episode_rules
from webapp.datasets.reading import TraceReader
from webapp.environments.building import as_lender, environment_for
from webapp.environments.models import Playthrough, Survey
from webapp.environments.seen import RECENT, agent_traces
from webapp.projects.jobs import State
from webapp.rubrics.grading import build_grader
from webapp.rubrics.judges import judge_for
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Split
from webapp.traces.verdicts import verdicts_on


def _survey(job: Survey) -> None:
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


def _play(job: Playthrough) -> None:
    project = job.project
    trace = project.traces.filter(external_id=job.trace_id).first()
    if trace is None or not job.turn or job.turn not in trace.conversation.turns:
        raise UserError("The conversation has been deleted, or has changed.")
    verdicts = verdicts_on(trace, project.preferences.training_sources)
    source = TraceReader(project).read(trace, verdicts)
    task = episode_rules(project, branches=True).task_at(source, job.turn)
    examiner = Examiner(project)
    if job.candidate:
        [episode], _ = examiner.play(job.candidate, [task])
    else:
        examiner.environment.play(recorded_agent, [episode := Episode(task)])
    findings: dict[str, Any] = {
        "prompt": task.prompt.messages,
        "messages": [it | {"source": episode.sources.get(n)} for n, it in enumerate(episode.added)],
        "ending": episode.ending,
        "failure": episode.failure and episode.failure.reason,
        "as_recorded": episode.as_recorded,
    }
    if not episode.failure:
        rubric = current_rubric(project).rubric
        # With no training tasks the learned term stands back, and is not fitted for one episode.
        grader = build_grader(project, rubric, fitted_on=[])
        [grade] = grader.grade([episode.answer], ranked=False)
        findings["scores"] = [{"term": name, **asdict(it)} for name, it in grade.scores.items()]
        findings["reward"] = grade.reward
    job.end(State.DONE, findings=storable(findings, set()))


@app.task
def survey(job_id: int) -> None:
    Survey.perform(job_id, _survey)


@app.task
def play(job_id: int) -> None:
    Playthrough.perform(job_id, _play)


@app.task
def sweep() -> None:
    Survey.resend_stranded()
    Playthrough.resend_stranded()
