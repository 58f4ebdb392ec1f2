import time
from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from learning.rewards.judge import score_judged
from learning.rewards.terms import JudgeTerm
from learning.types import Answer, Prompt, Reply, Task
from webapp.projects.access import PageRequest, project_view
from webapp.projects.actions import reveal_secret
from webapp.projects.models import Role
from webapp.rubrics.judges import judge_for, judge_name, set_judge, setting_of
from webapp.rubrics.models import JudgeSetting


class JudgeForm(forms.ModelForm):  # type: ignore[type-arg]
    key = forms.RegexField(
        r"^[!-~]*$",
        label="API key",
        required=False,
        strip=True,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. Leave it empty to keep it.",
    )
    concurrency = forms.IntegerField(label="Calls at once", min_value=1, max_value=64)
    max_characters = forms.IntegerField(
        label="Most characters", min_value=2000, max_value=10**7, help_text="More is shortened."
    )
    field_order = ["url", "model", "key"]

    class Meta:
        model = JudgeSetting
        fields = ["url", "model", "daily_tokens", "price", "concurrency", "max_characters"]
        labels = {"url": "OpenAI-compatible address", "daily_tokens": "Tokens a day"}
        labels |= {"price": "Price of a million tokens"}
        help_texts = {
            "url": "Such as https://api.openai.com/v1. Empty for the local model.",
            "daily_tokens": "Empty for no limit.",
            "price": "Optional, for a run's estimate.",
        }

    def clean_url(self) -> str:
        url = str(self.cleaned_data["url"]).rstrip("/")
        if url and (not url.startswith(("http://", "https://")) or "@" in url.split("/")[2]):
            raise forms.ValidationError("Begin with http:// or https://, and put the key below.")
        return url

    def clean(self) -> dict[str, Any]:
        if not self.errors and bool(self.cleaned_data["url"]) != bool(self.cleaned_data["model"]):
            raise forms.ValidationError("Give both an address and a model, or neither.")
        return self.cleaned_data


def _test(request: PageRequest) -> None:
    task = Task("", Prompt.of([{"role": "user", "content": "What is 2 + 3?"}]))
    term = JudgeTerm(name="test", criterion="The reply is correct.")
    judge = replace(judge_for(request.project), ledger=None, seconds=30)
    started = time.monotonic()
    right, wrong = score_judged(judge, term, [Answer(task, Reply("5")), Answer(task, Reply("9"))])
    took = f"The judge answered in {time.monotonic() - started:.1f} s"
    if error := right.error or wrong.error:
        messages.error(request, f"The test failed. {error}")
    elif (right.value, wrong.value) == (1, 0):
        messages.success(request, f"{took}, and told a right sum from a wrong one.")
    else:
        messages.error(request, f"{took}, but cannot tell 2 + 3 = 5 from 9: use a stronger model.")


@project_view(Role.ADMIN)
def judge_page(request: PageRequest) -> HttpResponse:
    project = request.project
    reveal = "reveal" in request.POST
    form = JudgeForm(None if reveal else request.POST or None, instance=setting_of(project))
    if form.is_valid():
        set_judge(setting=form.instance, key=form.cleaned_data["key"], actor=request.user.username)
        if "test" in request.POST:
            _test(request)
        else:
            messages.success(request, "Saved.")
        return redirect("judge", project)
    context = {
        "form": form,
        "name": judge_name(project),
        "usage": project.judge_usage.order_by("-day")[:14],
        "secret": reveal and reveal_secret(project=project, actor=request.user.username),
    }
    return render(request, "rubrics/judge.html", context)
