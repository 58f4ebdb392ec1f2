import logging
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse, reverse_lazy
from django.utils.http import url_has_allowed_host_and_scheme
from joserfc.errors import JoseError
from requests import RequestException

from learning.errors import UserError
from webapp.projects import people
from webapp.projects.forms import AccountForm
from webapp.projects.models import User

logger = logging.getLogger(__name__)

_BACKEND = "django.contrib.auth.backends.ModelBackend"
_PROVIDER_FAULTS = (AuthlibBaseError, JoseError, RequestException, KeyError, ValueError)

change_password = PasswordChangeView.as_view(
    template_name="projects/password.html", success_url=reverse_lazy("projects")
)


def sign_in(request: HttpRequest) -> HttpResponseBase:
    context = {"single_sign_on": bool(settings.OIDC_ISSUER)}
    return LoginView.as_view(template_name="projects/sign_in.html", extra_context=context)(request)


def first_admin(request: HttpRequest, token: str) -> HttpResponse:
    if not people.is_setup_token(token):
        return render(request, "projects/setup.html", status=410)
    form = AccountForm(request.POST or None)
    if form.is_valid():
        login(request, people.create_first_admin(token=token, **form.cleaned_data), _BACKEND)
        return redirect("projects")
    return render(request, "projects/setup.html", {"form": form})


def invitation(request: HttpRequest, token: str) -> HttpResponse:
    if (found := people.find_invitation(token)) is None:
        return render(request, "projects/invitation.html", status=410)
    form = AccountForm(request.POST or None)
    if request.method == "POST" and (request.user.is_authenticated or form.is_valid()):
        try:
            if isinstance(request.user, User):
                people.accept_invitation(invitation=found, user=request.user)
            else:
                login(request, people.join_as_new(invitation=found, **form.cleaned_data), _BACKEND)
            return redirect("overview", found.project)
        except UserError as error:
            messages.error(request, str(error))
    context = {"invitation": found, "form": form, "single_sign_on": bool(settings.OIDC_ISSUER)}
    return render(request, "projects/invitation.html", context)


def _provider() -> Any:
    if not settings.OIDC_ISSUER:
        raise Http404
    return OAuth().register(
        "provider",
        client_id=settings.OIDC_CLIENT_ID,
        client_secret=settings.OIDC_CLIENT_SECRET,
        server_metadata_url=f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": "openid profile email",
            "code_challenge_method": "S256",
            "default_timeout": 10,
        },
    )


def _failed(request: HttpRequest, error: Exception) -> HttpResponse:
    logger.warning("Single sign-on failed: %s", error)
    messages.error(request, "Single sign-on failed. Try again, or ask the operator to see the log.")
    return redirect("sign-in")


def begin_single_sign_on(request: HttpRequest) -> HttpResponse:
    provider = _provider()
    back = request.build_absolute_uri(reverse("oidc-callback"))
    request.session["next"] = request.GET.get("next", "")
    try:
        response: HttpResponse = provider.authorize_redirect(request, back)
    except _PROVIDER_FAULTS as error:
        return _failed(request, error)
    return response


def end_single_sign_on(request: HttpRequest) -> HttpResponse:
    try:
        claims = _provider().authorize_access_token(request)["userinfo"]
    except _PROVIDER_FAULTS as error:
        return _failed(request, error)
    name = str(claims.get("preferred_username") or claims.get("email") or "")
    user = people.user_with_identity(issuer=claims["iss"], subject=claims["sub"], name=name)
    if not user.is_active:
        return _failed(request, UserError(f"The account {user.username} is switched off."))
    then = request.session.pop("next", "")
    login(request, user, _BACKEND)
    return HttpResponseRedirect(
        then if url_has_allowed_host_and_scheme(then, request.get_host()) else "/"
    )
