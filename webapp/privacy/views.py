"""The page for masking and retention, and for erasing an end user."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from webapp.privacy import actions
from webapp.privacy.user_traces import traces_naming, with_their_sessions
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role

_KINDS = {
    "email": "Email addresses",
    "phone": "Phone numbers",
    "card": "Card numbers",
    "key": "API keys and tokens",
}


class PrivacyForm(forms.Form):
    masked = forms.MultipleChoiceField(
        label="Mask before storing",
        choices=_KINDS,
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=(
            "For data that arrives from now on, but not ids, or a file until it is imported. "
            "The model still gets the real text."
        ),
    )
    retention_days = forms.IntegerField(
        label="Delete traces after this many days",
        min_value=1,
        max_value=actions.MAX_RETENTION_DAYS,
        required=False,
        help_text="With their labels. You are first shown how many will go. Empty keeps them.",
    )


@project_view(Role.ADMIN)
def privacy(request: PageRequest) -> HttpResponse:
    project = request.project
    form = PrivacyForm(request.POST or None, initial=vars(project))
    if form.is_valid():
        chosen = actions.Privacy(**form.cleaned_data)
        is_shorter = actions.shortens_retention(project, chosen.retention_days)
        if is_shorter and "confirmed" not in request.POST:
            return _confirm_retention(request, chosen)
        actions.set_privacy(project=project, privacy=chosen, actor=request.user.username)
        messages.success(request, "Saved.")
        return redirect("privacy", project)
    erasures = list(project.erasures.filter(before=None).select_related("erased_user")[:50])
    context = {
        "form": form,
        "erasures": erasures,
        "busy": any(erasure.active for erasure in erasures),
    }
    return render(request, "privacy/settings.html", context)


def _confirm_retention(request: PageRequest, chosen: actions.Privacy) -> HttpResponse:
    assert chosen.retention_days
    context = {
        "chosen": chosen,
        "count": actions.count_expiring(request.project, chosen.retention_days),
        "total": request.project.traces.count(),
    }
    return render(request, "privacy/confirm_retention.html", context)


@project_view(Role.ADMIN)
@require_POST
def erase(request: PageRequest) -> HttpResponse:
    project = request.project
    user_id = request.POST.get("user_id", "").strip()
    if "confirmed" in request.POST:
        actions.erase_user(project=project, user_id=user_id, actor=request.user.username)
        return redirect("privacy", project)
    named_pks = traces_naming(project, set(actions.ids_of(project, user_id)))
    count = len(with_their_sessions(project, named_pks).pks)
    return render(request, "privacy/confirm.html", {"user_id": user_id, "count": count})
