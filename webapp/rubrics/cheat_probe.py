"""Probes a rubric, saved or not, for cheats on the project's own training tasks."""

import random
from dataclasses import dataclass, replace

from learning.environments.replay import recorded_calls_in, recorded_trajectory
from learning.errors import UserError
from learning.rewards.cheat_probe import probe_for_cheats
from learning.rewards.cheat_result import CheatResult
from learning.rewards.grader import Grader
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric, WebhookTerm
from learning.types import Answer, Task
from learning.types.tool_calls import RecordedCall
from webapp.core.jobs import State
from webapp.environments.models import read_only_tools
from webapp.projects.models import Project
from webapp.rubrics.findings import ProbeFindings
from webapp.rubrics.grading import build_grader, training_tasks
from webapp.rubrics.models import Probe

_FEWEST_REFERENCES = 3
_MOST_TASKS = 30
_PROBES_SEARCHED = 50


def run_probe(job: Probe) -> None:
    """Probe the job's rubric, and end the job with the findings."""
    prober = _prepare(job.project, job.rubric)
    labelled = prober.on_labelled_tasks()
    if not job.update_if_held():
        return

    findings = ProbeFindings(labelled=labelled, unlabelled=prober.on_unlabelled_tasks())
    job.end(State.DONE, findings=findings.as_json())


def known_holes(project: Project, rubric: Rubric) -> list[str] | None:
    """Return the cheats that the rubric rewards, or None where nothing is known.

    A rubric is probed at once where that costs no call. Otherwise an earlier probe must tell.
    """
    costs_calls = any(isinstance(term, JudgeTerm | RankTerm | WebhookTerm) for term in rubric.terms)
    if costs_calls:
        return _holes_in_earlier_probe(project, rubric)

    try:
        prober = _prepare(project, rubric)
        findings = ProbeFindings(
            labelled=prober.on_labelled_tasks(),
            unlabelled=prober.on_unlabelled_tasks(),
        )
    except UserError:
        return None
    return findings.holes


def _holes_in_earlier_probe(project: Project, rubric: Rubric) -> list[str] | None:
    probes = project.probes.filter(state=State.DONE).order_by("-pk")
    for probe in probes[:_PROBES_SEARCHED]:
        if probe.rubric != rubric or probe.result is None:
            continue
        # A probe that a failing judge has left without findings does not show that there are none.
        if probe.holes or not probe.result.error_count:
            return probe.holes
    return None


@dataclass(frozen=True)
class _Prober:
    grader: Grader
    good_answers: list[Answer]
    references: list[str]
    writes: list[RecordedCall]

    def on_labelled_tasks(self) -> list[CheatResult]:
        return probe_for_cheats(self.grader, self.good_answers, self.references, self.writes)

    def on_unlabelled_tasks(self) -> list[CheatResult]:
        """Probe without the labels, since most training tasks have none and other terms apply."""
        answers = [
            replace(answer, task=answer.task.without_labels()) for answer in self.good_answers
        ]
        return probe_for_cheats(self.grader, answers, self.references, self.writes)


def _prepare(project: Project, rubric: Rubric) -> _Prober:
    tasks = training_tasks(project)
    good_answers = _good_answers(tasks)
    if len(good_answers) < _FEWEST_REFERENCES:
        raise UserError(
            f"The probe needs {_FEWEST_REFERENCES} good replies among the training traces, "
            f"and there are {len(good_answers)}: flag some good, or correct some."
        )

    # The reward model must not have seen the replies that it is probed with. So the probe takes
    # only about a third of them, and the model is fitted to the rest.
    sample_size = max(_FEWEST_REFERENCES, len(good_answers) // 3)
    sample = random.Random(0).sample(good_answers, min(sample_size, _MOST_TASKS))
    sample_ids = {answer.task.id for answer in sample}
    other_tasks = [task for task in tasks if task.id not in sample_ids]

    return _Prober(
        grader=build_grader(project, rubric, fitted_on=other_tasks),
        good_answers=sample,
        references=[answer.reply.content for answer in good_answers if not answer.reply.calls],
        writes=_one_write_of_each_tool(project, tasks),
    )


def _good_answers(tasks: list[Task]) -> list[Answer]:
    replies = []
    episodes = []
    for task in tasks:
        if task.reference.reply and not task.episode:
            replies.append(Answer(task, task.reference.reply))
        # The good actions are known only where production did right.
        if task.reference.no_other_writes:
            episodes.append(Answer(task, task.recorded_reply, recorded_trajectory(task)))
    return replies + episodes


def _one_write_of_each_tool(project: Project, tasks: list[Task]) -> list[RecordedCall]:
    read_only = read_only_tools(project)

    def is_read_only(tool_name: str) -> bool:
        return tool_name in read_only

    write_by_tool = {}
    for task in tasks:
        if not task.episode:
            continue
        for recorded in recorded_calls_in(task.prompt.continuation, is_read_only):
            if not is_read_only(recorded.call.name):
                write_by_tool[recorded.call.name] = recorded
    return list(write_by_tool.values())
