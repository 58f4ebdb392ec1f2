"""The only ways from a request to a project: a member's session, or an API key."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.middleware import HtmxDetails
from ninja.security import HttpBearer

from learning.errors import UserError
from webapp.core.errors import Forbidden
from webapp.projects.actions import hash_key
from webapp.projects.models import ApiKey, Project, Role, Scope, User


class PageRequest(HttpRequest):
    user: User
    project: Project
    can_review: bool
    can_admin: bool
    htmx: HtmxDetails


class KeyRequest(HttpRequest):
    auth: ApiKey


View = Callable[..., HttpResponseBase]


def projects_of(user: User) -> QuerySet[Project]:
    projects = Project.objects.order_by("name")
    return projects if user.is_superuser else projects.filter(memberships__user=user)


def project_view(needed: Role) -> Callable[[View], View]:
    """Sets `request.project`, and shows a refused action as a message on the page it came from."""

    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: PageRequest, name: str, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return redirect_to_login(request.get_full_path())
            request.project = get_object_or_404(projects_of(request.user), name=name)
            rank = Role.values.index(
                Role.ADMIN
                if request.user.is_superuser
                else request.project.memberships.get(user=request.user).role
            )
            if rank < Role.values.index(needed):
                raise PermissionDenied
            request.can_review = rank >= Role.values.index(Role.REVIEWER)
            request.can_admin = rank >= Role.values.index(Role.ADMIN)
            try:
                return view(request, **arguments)
            except UserError as error:
                messages.error(request, str(error))
                origin = request.headers.get("Referer", "")
                if url_has_allowed_host_and_scheme(origin, request.get_host()):
                    return redirect(origin)
                return redirect("traces", name)

        return guarded

    return decorate


def find_key(secret: str, *any_of: Scope) -> ApiKey | None:
    keys = ApiKey.objects.select_related("project")
    key = keys.filter(sha256=hash_key(secret.strip()), revoked_at=None).first()
    if key and not set(any_of) & set(key.scopes):
        raise Forbidden(f"This needs a key with the scope {' or '.join(any_of)}.")
    return key


class KeyAuth(HttpBearer):
    def __init__(self, *any_of: Scope) -> None:
        super().__init__()
        self._any_of = any_of

    def authenticate(self, request: HttpRequest, token: str) -> ApiKey | None:
        return find_key(token, *self._any_of)


def number_in(text: str, default: int = 0) -> int:
    """From a form or a query, and small enough for any database."""
    return int(text[:9]) if text.isdecimal() else default
