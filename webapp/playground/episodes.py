"""Runs and scores one episode for the playground."""

from learning.environments.environment import recorded_agent
from learning.environments.episode import Episode
from learning.errors import UserError
from learning.rewards.grader import Grade
from learning.types import Task
from learning.types.json_values import storable
from webapp.core.jobs import State
from webapp.datasets.gathering import episode_rules
from webapp.datasets.reading import TraceReader
from webapp.evals.evaluator import Evaluator
from webapp.playground.findings import EpisodeFindings, EpisodeTermScore
from webapp.playground.models import PlaygroundEpisode
from webapp.projects.models import Project
from webapp.rubrics.grading import build_grader
from webapp.rubrics.models import current_rubric
from webapp.traces.verdicts import verdicts_on


def run_episode(job: PlaygroundEpisode) -> None:
    """Run the episode with the job's candidate, or else with the recorded actions."""
    task = _task_of(job)
    evaluator = Evaluator(job.project)
    if job.candidate:
        [episode], _ = evaluator.run_episodes(job.candidate, [task])
    else:
        episode = Episode(task)
        evaluator.environment.run_episodes(recorded_agent, [episode])

    messages = [
        {**message, "source": episode.sources.get(position)}
        for position, message in enumerate(episode.added)
    ]
    findings = EpisodeFindings(
        prompt=task.prompt.messages,
        messages=messages,
        ending=episode.ending,
        failure=episode.failure.reason if episode.failure else None,
        as_recorded=episode.as_recorded,
    )
    if not episode.failure:
        grade = _grade(job.project, episode)
        findings.scores = _term_scores(grade)
        findings.reward = grade.reward
    job.end(State.DONE, findings=storable(findings.as_json(), set()))


def _task_of(job: PlaygroundEpisode) -> Task:
    project = job.project
    trace = project.traces.filter(external_id=job.trace_id).first()
    if trace is None or not job.turn or job.turn not in trace.conversation.turns:
        raise UserError("The conversation has been deleted, or has changed.")

    verdicts = verdicts_on(trace, project.preferences.training_sources)
    source = TraceReader(project).read(trace, verdicts)
    return episode_rules(project, branches=True).task_at(source, job.turn)


def _grade(project: Project, episode: Episode) -> Grade:
    rubric = current_rubric(project).rubric
    # With no training tasks the learned term gives no score, and is not fitted for one episode.
    grader = build_grader(project, rubric, fitted_on=[])
    [grade] = grader.grade([episode.answer], ranked=False)
    return grade


def _term_scores(grade: Grade) -> list[EpisodeTermScore]:
    return [
        EpisodeTermScore(
            term=name,
            value=score.value,
            reason=score.reason,
            error=score.error,
            retryable=score.retryable,
        )
        for name, score in grade.scores.items()
    ]
