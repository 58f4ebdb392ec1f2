from dataclasses import asdict
from typing import Any

from learning.environments.environment import recorded_agent
from learning.environments.episode import Episode
from learning.errors import UserError
from learning.types.json_values import storable
from webapp.core.jobs import State
from webapp.datasets.gathering import episode_rules
from webapp.datasets.reading import TraceReader
from webapp.evals.evaluator import Evaluator
from webapp.playground.models import PlaygroundEpisode
from webapp.rubrics.grading import build_grader
from webapp.rubrics.models import current_rubric
from webapp.traces.verdicts import verdicts_on


def play_episode(job: PlaygroundEpisode) -> None:
    project = job.project
    trace = project.traces.filter(external_id=job.trace_id).first()
    if trace is None or not job.turn or job.turn not in trace.conversation.turns:
        raise UserError("The conversation has been deleted, or has changed.")
    verdicts = verdicts_on(trace, project.preferences.training_sources)
    source = TraceReader(project).read(trace, verdicts)
    task = episode_rules(project, branches=True).task_at(source, job.turn)
    evaluator = Evaluator(project)
    if job.candidate:
        [episode], _ = evaluator.play(job.candidate, [task])
    else:
        evaluator.environment.play(recorded_agent, [episode := Episode(task)])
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
