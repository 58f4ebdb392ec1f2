"""Signing in through an OpenID Connect provider."""

import logging
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from joserfc.errors import JoseError
from requests import RequestException

from learning.errors import UserError
from webapp.projects import people
from webapp.projects.views.accounts import AUTH_BACKEND

logger = logging.getLogger(__name__)


_PROVIDER_FAULTS = (AuthlibBaseError, JoseError, RequestException, KeyError, ValueError)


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
    callback_url = request.build_absolute_uri(reverse("oidc-callback"))
    request.session["next"] = request.GET.get("next", "")
    try:
        response: HttpResponse = provider.authorize_redirect(request, callback_url)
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
    next_url = request.session.pop("next", "")
    login(request, user, AUTH_BACKEND)
    if not url_has_allowed_host_and_scheme(next_url, request.get_host()):
        next_url = "/"
    return HttpResponseRedirect(next_url)
