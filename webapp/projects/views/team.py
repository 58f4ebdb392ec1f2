"""The page of a project's members, invitations and API keys."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.projects import actions, people
from webapp.projects.access import PageRequest, project_view
from webapp.projects.form_secrets import secret_of_form
from webapp.projects.forms import InvitationForm, KeyForm, MemberForm
from webapp.projects.models import Role


def _page(request: PageRequest, **extra: object) -> HttpResponse:
    project = request.project
    context = {
        "key_form": KeyForm(),
        "member_form": MemberForm(),
        "invitation_form": InvitationForm(auto_id="invite_%s"),
        "keys": project.keys.filter(revoked_at=None).order_by("pk"),
        "members": project.memberships.select_related("user").order_by("pk"),
        "invitations": project.invitations.filter(expires_at__gt=timezone.now()).order_by("pk"),
    }
    return render(request, "projects/people.html", context | extra)


@project_view(Role.ADMIN)
def team(request: PageRequest) -> HttpResponse:
    return _page(request)


@project_view(Role.ADMIN)
def add_key(request: PageRequest) -> HttpResponse:
    """Create a key, and show it. The address stays in the address bar, and may be reopened."""
    if request.method != "POST":
        return redirect("people", request.project)
    form = KeyForm(request.POST)
    if not form.is_valid():
        return _page(request, key_form=form)
    key = actions.create_api_key(
        project=request.project,
        actor=request.user.username,
        token=secret_of_form(request),
        **form.cleaned_data,
    )
    return render(request, "projects/new_key.html", {"project": request.project, "key": key})


@project_view(Role.ADMIN)
@require_POST
def revoke_key(request: PageRequest, pk: int) -> HttpResponse:
    key = get_object_or_404(request.project.keys, pk=pk)
    actions.revoke_api_key(key=key, actor=request.user.username)
    return redirect("people", request.project)


@project_view(Role.ADMIN)
@require_POST
def add_member(request: PageRequest) -> HttpResponse:
    form = MemberForm(request.POST)
    if form.is_valid():
        try:
            people.set_member(
                project=request.project, actor=request.user.username, **form.cleaned_data
            )
            return redirect("people", request.project)
        except UserError as error:
            form.add_error("password", str(error))
    return _page(request, member_form=form)


@project_view(Role.ADMIN)
@require_POST
def remove_member(request: PageRequest, pk: int) -> HttpResponse:
    """Remove a member. If they made keys that are active, first offer to revoke those."""
    membership = get_object_or_404(request.project.memberships, pk=pk)
    keys = people.keys_made_by(membership)
    if keys and "confirmed" not in request.POST:
        return render(request, "projects/remove_member.html", {"member": membership, "keys": keys})

    chosen = [key for key in keys if str(key.pk) in request.POST.getlist("revoke")]
    people.remove_member(membership=membership, actor=request.user.username, revoke_keys=chosen)
    if membership.user == request.user:
        return redirect("projects")
    return redirect("people", request.project)


@project_view(Role.ADMIN)
def invite(request: PageRequest) -> HttpResponse:
    """Create an invitation, and show its link. This address too may be reopened."""
    if request.method != "POST":
        return redirect("people", request.project)
    form = InvitationForm(request.POST, auto_id="invite_%s")
    if not form.is_valid():
        return _page(request, invitation_form=form)
    secret = people.invite(
        project=request.project,
        actor=request.user.username,
        secret=secret_of_form(request),
        **form.cleaned_data,
    )
    link = request.build_absolute_uri(reverse("invitation", args=[secret]))
    return _page(request, link=link)


@project_view(Role.ADMIN)
@require_POST
def withdraw_invitation(request: PageRequest, pk: int) -> HttpResponse:
    invitation = get_object_or_404(request.project.invitations, pk=pk)
    people.withdraw_invitation(invitation=invitation, actor=request.user.username)
    return redirect("people", request.project)
