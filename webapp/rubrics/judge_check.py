"""Checks that a project's judge can be reached, and can tell a right sum from a wrong one."""

import time
from dataclasses import replace

from learning.rewards.judge import score_judged
from learning.rewards.terms import JudgeTerm
from learning.types import Answer, Prompt, Reply, Task
from learning.types.records import Record
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_for

_TIMEOUT_SECONDS = 30


class JudgeCheck(Record):
    """How the judge did on a right sum and a wrong one."""

    passed: bool
    message: str


def check_judge(project: Project) -> JudgeCheck:
    """Ask the judge about both sums."""
    prompt = Prompt.of([{"role": "user", "content": "What is 2 + 3?"}])
    task = Task("", prompt)
    answers = [Answer(task, Reply("5")), Answer(task, Reply("9"))]
    term = JudgeTerm(name="test", criterion="The reply is correct.")
    # A cached reply would not show that the judge can be reached.
    judge = replace(judge_for(project), cache=None, timeout_seconds=_TIMEOUT_SECONDS)

    started = time.monotonic()
    right, wrong = score_judged(judge, term, answers)
    seconds = time.monotonic() - started

    if error := right.error or wrong.error:
        return JudgeCheck(passed=False, message=f"The test failed. {error}")
    opening = f"The judge answered in {seconds:.1f} s"
    if right.value == 1 and wrong.value == 0:
        return JudgeCheck(passed=True, message=f"{opening}, and told a right sum from a wrong one.")
    message = f"{opening}, but cannot tell 2 + 3 = 5 from 9: use a stronger model."
    return JudgeCheck(passed=False, message=message)
