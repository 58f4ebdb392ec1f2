"""The API's routes for a project's keys, members, invitations and audit log."""

from django.conf import settings
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from ninja import Router

from webapp.core.api_forms import cleaned_data_of
from webapp.core.responses import Empty
from webapp.projects import actions, people
from webapp.projects.access import KeyRequest, number_in
from webapp.projects.forms import InvitationForm, KeyForm, MemberForm
from webapp.projects.models import Project
from webapp.projects.requests import InvitationRequest, MemberRequest, NewKeyRequest
from webapp.projects.responses import (
    AuditEntryResponse,
    AuditPage,
    InvitationList,
    InvitationResponse,
    KeyList,
    KeyResponse,
    MemberList,
    MemberRemoved,
    MemberResponse,
    NewInvitationResponse,
    NewKeyResponse,
    SigningSecretResponse,
)

router = Router(tags=["people and keys"])

_PAGE_SIZE = 100


def issue_key(project: Project, body: NewKeyRequest, actor: str) -> NewKeyResponse:
    """Create the key that a request asks for, and describe it with its secret."""
    values = cleaned_data_of(KeyForm(body.model_dump(mode="json")))
    secret = actions.create_api_key(project=project, actor=actor, **values)
    key = project.keys.get(sha256=actions.hash_key(secret))
    return NewKeyResponse.of(key, api_key=secret)


@router.get("/keys", response=KeyList)
def list_keys(request: KeyRequest) -> KeyList:
    """List the project's active keys, without their secrets."""
    keys = request.auth.project.keys.filter(revoked_at=None).order_by("pk")
    return KeyList(items=[KeyResponse.of(key) for key in keys])


@router.post("/keys", response=NewKeyResponse)
def post_key(request: KeyRequest, body: NewKeyRequest) -> NewKeyResponse:
    """Create a key. Only this reply has its secret."""
    return issue_key(request.auth.project, body, request.auth.actor)


@router.delete("/keys/{int:pk}", response=Empty)
def delete_key(request: KeyRequest, pk: int) -> Empty:
    """Revoke a key for good, with the invitations that it made. A key can revoke itself."""
    key = get_object_or_404(request.auth.project.keys, pk=pk)
    actions.revoke_api_key(key=key, actor=request.auth.actor)
    return Empty()


@router.get("/members", response=MemberList)
def list_members(request: KeyRequest) -> MemberList:
    """List the project's members. The installation's admin has access without being one."""
    memberships = request.auth.project.memberships.select_related("user").order_by("pk")
    return MemberList(items=[MemberResponse.of(membership) for membership in memberships])


@router.post("/members", response=MemberResponse)
def post_member(request: KeyRequest, body: MemberRequest) -> MemberResponse:
    """Add a member, or change a member's role."""
    key = request.auth
    values = cleaned_data_of(MemberForm(body.model_dump(mode="json")))
    return MemberResponse.of(people.set_member(project=key.project, actor=key.actor, **values))


@router.delete("/members/{int:pk}", response=MemberRemoved)
def delete_member(request: KeyRequest, pk: int, revoke_keys: bool = False) -> MemberRemoved:
    """Remove a member. The keys that they made go on working, unless `revoke_keys` is true."""
    membership = get_object_or_404(request.auth.project.memberships, pk=pk)
    keys = people.keys_made_by(membership)
    revoked = keys if revoke_keys else []
    people.remove_member(membership=membership, actor=request.auth.actor, revoke_keys=revoked)
    return MemberRemoved(
        revoked_keys=[KeyResponse.of(key) for key in revoked],
        active_keys=[KeyResponse.of(key) for key in keys if key not in revoked],
    )


@router.get("/invitations", response=InvitationList)
def list_invitations(request: KeyRequest) -> InvitationList:
    """List the invitations that can still be used."""
    invitations = request.auth.project.invitations.filter(expires_at__gt=timezone.now())
    return InvitationList(items=[InvitationResponse.of(row) for row in invitations.order_by("pk")])


@router.post("/invitations", response=NewInvitationResponse)
def post_invitation(request: KeyRequest, body: InvitationRequest) -> NewInvitationResponse:
    """Create an invitation. Only this reply has its link."""
    key = request.auth
    values = cleaned_data_of(InvitationForm(body.model_dump(mode="json")))
    secret = people.invite(project=key.project, actor=key.actor, **values)
    invitation = key.project.invitations.get(sha256=actions.hash_key(secret))

    # A program may call by an address inside the cluster, which no browser can open.
    path = reverse("invitation", args=[secret])
    if settings.HOSTS:
        link = f"https://{settings.HOSTS[0]}{path}"
    else:
        link = request.build_absolute_uri(path)
    return NewInvitationResponse.of(invitation, link=link)


@router.delete("/invitations/{int:pk}", response=Empty)
def delete_invitation(request: KeyRequest, pk: int) -> Empty:
    """Withdraw an invitation."""
    invitation = get_object_or_404(request.auth.project.invitations, pk=pk)
    people.withdraw_invitation(invitation=invitation, actor=request.auth.actor)
    return Empty()


@router.get("/audit-log", response=AuditPage)
def list_audit_entries(
    request: KeyRequest, actor: str = "", action: str = "", cursor: str = ""
) -> AuditPage:
    """List the changes whose actor and action contain these texts, the newest first."""
    remaining = actions.audit_entries(request.auth.project, actor=actor, action=action)
    if cursor:
        remaining = remaining.filter(pk__lt=number_in(cursor))
    entries = list(remaining[:_PAGE_SIZE])
    return AuditPage(
        items=[AuditEntryResponse.model_validate(entry, from_attributes=True) for entry in entries],
        next_cursor=str(entries[-1].pk) if len(entries) == _PAGE_SIZE else None,
    )


@router.post("/signing-secret/reveal", response=SigningSecretResponse)
def post_reveal(request: KeyRequest) -> SigningSecretResponse:
    """Return the secret that signs the project's webhooks. The audit log records this."""
    key = request.auth
    return SigningSecretResponse(secret=actions.reveal_secret(project=key.project, actor=key.actor))
