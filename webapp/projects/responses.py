"""What the API says about keys, members, invitations and the audit log."""

from datetime import datetime
from typing import Any, Self

from pydantic import Field

from learning.types.records import Record
from webapp.projects.models import ApiKey, Invitation, Membership, Role


class KeyResponse(Record):
    """One of a project's API keys."""

    id: int
    name: str
    prefix: str = Field(description="The secret's first characters, as the audit log has them.")
    scopes: list[str]
    created_by: str
    created_at: datetime

    @classmethod
    def of(cls, key: ApiKey, **own_fields: Any) -> Self:
        return cls(
            id=key.pk,
            name=key.name,
            prefix=key.prefix,
            scopes=key.scopes,
            created_by=key.created_by,
            created_at=key.created_at,
            **own_fields,
        )


class NewKeyResponse(KeyResponse):
    api_key: str = Field(description="The secret, which cannot be looked up later.")


class KeyList(Record):
    items: list[KeyResponse]


class MemberResponse(Record):
    id: int
    username: str
    role: Role

    @classmethod
    def of(cls, membership: Membership) -> Self:
        return cls(id=membership.pk, username=membership.user.username, role=Role(membership.role))


class MemberList(Record):
    items: list[MemberResponse]


class MemberRemoved(Record):
    """What became of the keys that the member made, and of the keys that those made."""

    revoked_keys: list[KeyResponse]
    active_keys: list[KeyResponse]


class InvitationResponse(Record):
    id: int
    invitee: str
    role: Role
    invited_by: str
    expires_at: datetime

    @classmethod
    def of(cls, invitation: Invitation, **own_fields: Any) -> Self:
        return cls(
            id=invitation.pk,
            invitee=invitation.invitee,
            role=Role(invitation.role),
            invited_by=invitation.invited_by,
            expires_at=invitation.expires_at,
            **own_fields,
        )


class NewInvitationResponse(InvitationResponse):
    link: str = Field(description="It works once, and cannot be looked up later.")


class InvitationList(Record):
    items: list[InvitationResponse]


class AuditEntryResponse(Record):
    id: int
    actor: str
    action: str
    details: dict[str, Any]
    created_at: datetime


class AuditPage(Record):
    items: list[AuditEntryResponse]
    next_cursor: str | None


class SigningSecretResponse(Record):
    secret: str = Field(description="It signs what is posted to verifiers and webhooks.")
