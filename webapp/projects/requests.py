"""What the API takes for keys, members and invitations. The page's forms check the values."""

from pydantic import Field

from webapp.core.requests import Plain, StrictRequest
from webapp.projects.models import Role, Scope


class NewKeyRequest(StrictRequest):
    name: Plain
    scopes: list[Scope]


class MemberRequest(StrictRequest):
    username: Plain
    role: Role
    password: Plain = Field("", description="Only for a person with no account yet.")


class InvitationRequest(StrictRequest):
    invitee: Plain = Field(description="For whom it is. You send them the link.")
    role: Role
