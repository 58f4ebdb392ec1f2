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
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails
from ninja.security import HttpBearer

from learning.errors import UserError
from webapp.core.errors import Forbidden
from webapp.projects.actions import hash_key
from webapp.projects.installation_keys import find_installation_key
from webapp.projects.models import ApiKey, InstallationKey, Project, Role, Scope, User


class PageRequest(HttpRequest):
    """A request that has passed `project_view`."""

    user: User
    project: Project
    can_review: bool
    can_admin: bool
    htmx: HtmxDetails


class KeyRequest(HttpRequest):
    auth: ApiKey


class InstallationRequest(HttpRequest):
    auth: InstallationKey


View = Callable[..., HttpResponseBase]


def projects_of(user: User) -> QuerySet[Project]:
    projects = Project.objects.order_by("name")
    return projects if user.is_superuser else projects.filter(memberships__user=user)


def project_view(needed: Role) -> Callable[[View], View]:
    """Admit members with at least that role, and set `request.project`.

    A `UserError` from the view is shown as a message on the page that the request came from.
    """

    def decorate(view: View) -> View:
        @wraps(view)
        def checked_view(request: PageRequest, name: str, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return redirect_to_login(request.get_full_path())
            request.project = get_object_or_404(projects_of(request.user), name=name)

            role = _role_of(request.user, request.project)
            if not role.includes(needed):
                raise PermissionDenied
            request.can_review = role.includes(Role.REVIEWER)
            request.can_admin = role.includes(Role.ADMIN)

            try:
                return view(request, **arguments)
            except UserError as error:
                messages.error(request, str(error))
                return _redirect_back(request)

        return checked_view

    return decorate


def _role_of(user: User, project: Project) -> Role:
    if user.is_superuser:
        return Role.ADMIN
    return Role(project.memberships.get(user=user).role)


def _redirect_back(request: PageRequest) -> HttpResponseBase:
    page = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(page, request.get_host()):
        page = reverse("traces", args=[request.project.name])
    # htmx would follow a plain redirect, and draw the whole page inside a part of itself.
    return HttpResponseClientRedirect(page) if request.htmx else redirect(page)


def find_key(secret: str, *any_of: Scope) -> ApiKey | None:
    """Return the live key with this secret. Raise `Forbidden` if it has none of the scopes."""
    keys = ApiKey.objects.select_related("project")
    key = keys.filter(sha256=hash_key(secret.strip()), revoked_at=None).first()
    if key and set(any_of).isdisjoint(key.scopes):
        raise Forbidden(f"This needs a key with the scope {' or '.join(any_of)}.")
    return key


class KeyAuth(HttpBearer):
    def __init__(self, *any_of: Scope) -> None:
        super().__init__()
        self._any_of = any_of

    def authenticate(self, request: HttpRequest, token: str) -> ApiKey | None:
        key = find_key(token, *self._any_of)
        if key is None and find_installation_key(token):
            raise Forbidden(
                "This needs a project's key, which POST /api/v1/projects/NAME/keys makes."
            )
        return key


class InstallationKeyAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> InstallationKey | None:
        key = find_installation_key(token)
        if key:
            InstallationKey.objects.filter(pk=key.pk).update(last_used_at=timezone.now())
        elif find_key(token, *Scope):
            raise Forbidden(
                "This needs a key for the installation, which "
                "`tracewheel installation-key create NAME` makes."
            )
        return key


def number_in(text: str, default: int = 0) -> int:
    """Read a number from a form or a query, cut short enough for any database."""
    return int(text[:9]) if text.isdecimal() else default
