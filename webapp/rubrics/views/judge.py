"""The page on which an admin chooses and tests the project's judge."""

import time
from dataclasses import replace

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from learning.rewards.judge import score_judged
from learning.rewards.terms import JudgeTerm
from learning.types import Answer, Prompt, Reply, Task
from webapp.projects.access import PageRequest, project_view
from webapp.projects.actions import reveal_secret
from webapp.projects.models import Role
from webapp.rubrics.actions import adopt_ready_rubric
from webapp.rubrics.forms import JudgeForm
from webapp.rubrics.judges import has_own_judge, judge_for, judge_name, judge_setting_of, set_judge

_DAYS_OF_USAGE = 14
_TEST_TIMEOUT_SECONDS = 30


@project_view(Role.ADMIN)
def judge_page(request: PageRequest) -> HttpResponse:
    """Show and save the judge's setting, or reveal the secret that signs webhooks."""
    project = request.project
    actor = request.user.username
    secret = None
    form_data = None
    if "reveal" in request.POST:
        secret = reveal_secret(project=project, actor=actor)
    elif request.POST:
        form_data = request.POST

    form = JudgeForm(form_data, instance=judge_setting_of(project))
    if form.is_valid():
        had_judge = has_own_judge(project)
        set_judge(setting=form.instance, key=form.cleaned_data["key"], actor=actor)
        if "test" in request.POST:
            _test_judge(request)
        else:
            messages.success(request, "Saved.")
        if has_own_judge(project) and not had_judge:
            _offer_ready_rubric(request)
        return redirect("judge", project)

    context = {
        "form": form,
        "model_name": judge_name(project),
        "usage_by_day": project.judge_usage.order_by("-day")[:_DAYS_OF_USAGE],
        "secret": secret,
    }
    return render(request, "rubrics/judge.html", context)


def _offer_ready_rubric(request: PageRequest) -> None:
    """Give a new project the ready rubric, and tell any other where to find its terms."""
    version = adopt_ready_rubric(project=request.project, actor=request.user.username)
    if version:
        text = f"Version {version.number} of the rubric, with the judge's ready terms, is in use."
    else:
        text = "The rubric is unchanged. Its page has a button that adds the judge's ready terms."
    messages.success(request, text)


def _test_judge(request: PageRequest) -> None:
    """Ask the judge about a right sum and a wrong one, and tell the user how it did."""
    prompt = Prompt.of([{"role": "user", "content": "What is 2 + 3?"}])
    task = Task("", prompt)
    answers = [Answer(task, Reply("5")), Answer(task, Reply("9"))]
    term = JudgeTerm(name="test", criterion="The reply is correct.")
    # A cached reply would not show that the judge can be reached.
    judge = replace(judge_for(request.project), cache=None, timeout_seconds=_TEST_TIMEOUT_SECONDS)

    started = time.monotonic()
    right, wrong = score_judged(judge, term, answers)
    seconds = time.monotonic() - started

    error = right.error or wrong.error
    opening = f"The judge answered in {seconds:.1f} s"
    if error:
        messages.error(request, f"The test failed. {error}")
    elif right.value == 1 and wrong.value == 0:
        messages.success(request, f"{opening}, and told a right sum from a wrong one.")
    else:
        messages.error(
            request, f"{opening}, but cannot tell 2 + 3 = 5 from 9: use a stronger model."
        )
