from dataclasses import asdict, replace
from typing import Any

from learning.environment import fidelity
from learning.environment.episode import Episode
from learning.environment.world import recorded_agent
from learning.errors import UserError
from learning.formats.json_values import storable
from webapp.celery import app
from webapp.challengers.attempts import Examiner
from webapp.environments.building import as_lender, environment_for
from webapp.environments.episode_tasks import EpisodeMaker
from webapp.environments.models import Playthrough, Survey
from webapp.environments.seen import RECENT, agent_traces
from webapp.projects.jobs import State
from webapp.rubrics.grading import grader_for
from webapp.rubrics.judges import judge_for
from webapp.rubrics.models import current_rubric
from webapp.traces.labelled_tasks import bare_tasks, by_standing
from webapp.traces.models import Split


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
    if trace is None or job.turn not in (bare := dict(bare_tasks(trace))):
        raise UserError("The conversation has been deleted, or has changed.")
    sources = project.preferences.training_sources
    labels = sorted(trace.labels.filter(source__in=sources, evidence=False), key=by_standing)
    task = EpisodeMaker(project, trace.split, True).task_at(trace, bare[job.turn], job.turn, labels)
    examiner = Examiner(project)
    if job.candidate:
        [episode], _ = examiner.play(job.candidate, [task])
    else:
        examiner.environment.play(recorded_agent, [episode := Episode(task)])
    played = episode.played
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
        grader = grader_for(project, rubric, rubric.terms, [])
        [grade] = grader.grade([(replace(task, played=played), played.reply)], ranked=False)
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
