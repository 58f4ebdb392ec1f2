"""Both candidates' replies to the same tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from learning.rewards.truncation import transcript
from learning.types import Answer, Reply, Task
from learning.types.json_values import storable_text
from webapp.deployments.models import Candidate
from webapp.evals.evaluator import Evaluator
from webapp.releases.evidence import CaseExcerpt

_MAX_EXCERPTS = 20
_MAX_QUERY_LENGTH = 500
_MAX_TOOL_RESULT_LENGTH = 200


@dataclass(frozen=True, eq=False)
class Case:
    """A task with each candidate's answer, which is None where its call failed."""

    task: Task
    champion: Answer | None
    challenger: Answer | None
    dropped: str = ""
    """Why the environment could not finish one of the two episodes."""

    @property
    def champion_or_empty(self) -> Answer:
        return self.champion or Answer(self.task, Reply())

    @property
    def challenger_or_empty(self) -> Answer:
        return self.challenger or Answer(self.task, Reply())


def answer_tasks(tasks: Sequence[Task], champion: Candidate, challenger: Candidate) -> list[Case]:
    """Have both candidates answer every task, as they are served."""
    evaluator = Evaluator(champion.project)
    champion_attempts = evaluator.attempts(champion, tasks)
    challenger_attempts = evaluator.attempts(challenger, tasks)
    return [
        Case(task, champion=old.answer, challenger=new.answer, dropped=old.dropped or new.dropped)
        for task, old, new in zip(tasks, champion_attempts, challenger_attempts, strict=True)
    ]


def excerpts_of(cases: Sequence[Case]) -> list[CaseExcerpt]:
    """Return the first few cases in the form in which a release stores them."""
    return [
        CaseExcerpt(
            trace_id=case.task.trace_id,
            turn=case.task.prompt.turn,
            query=case.task.prompt.query[-_MAX_QUERY_LENGTH:],
            reference=case.task.reference.text,
            champion=_as_text(case.champion),
            challenger=_as_text(case.challenger),
        )
        for case in cases[:_MAX_EXCERPTS]
    ]


def _as_text(answer: Answer | None) -> str | None:
    if answer is None:
        return None
    if answer.trajectory:
        return storable_text(transcript(answer.trajectory, _MAX_TOOL_RESULT_LENGTH))
    return storable_text(answer.reply.text)
