"""The page on which an admin chooses and tests the project's judge."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from webapp.projects.access import PageRequest, project_view
from webapp.projects.actions import reveal_secret
from webapp.projects.models import Role
from webapp.rubrics.actions import configure_judge
from webapp.rubrics.forms import JudgeForm
from webapp.rubrics.judge_check import check_judge
from webapp.rubrics.judges import (
    has_own_judge,
    judge_name,
    judge_setting_of,
    recent_usage,
)
from webapp.rubrics.models import RubricVersion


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
        adopted = configure_judge(setting=form.instance, key=form.cleaned_data["key"], actor=actor)
        if "test" in request.POST:
            _test_judge(request)
        else:
            messages.success(request, "Saved.")
        if has_own_judge(project) and not had_judge:
            _report_on_rubric(request, adopted)
        return redirect("judge", project)

    context = {
        "form": form,
        "model_name": judge_name(project),
        "usage_by_day": recent_usage(project),
        "secret": secret,
    }
    return render(request, "rubrics/judge.html", context)


def _report_on_rubric(request: PageRequest, version: RubricVersion | None) -> None:
    """Say that a new project has got the ready rubric, or tell any other where its terms are."""
    if version:
        text = f"Version {version.number} of the rubric, with the judge's ready terms, is in use."
    else:
        text = "The rubric is unchanged. Its page has a button that adds the judge's ready terms."
    messages.success(request, text)


def _test_judge(request: PageRequest) -> None:
    check = check_judge(request.project)
    if check.passed:
        messages.success(request, check.message)
    else:
        messages.error(request, check.message)
