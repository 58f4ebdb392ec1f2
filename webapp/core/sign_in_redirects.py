"""Middleware that sends a signed-out visitor to sign in, and then back to the page they were on."""

from collections.abc import Callable
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import resolve_url
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails


def sign_in_redirects(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = respond(request)
        if not _leads_to_sign_in(response):
            return response

        htmx = HtmxDetails(request)
        # The address of a fragment or of a form's action is no page to come back to.
        if htmx or request.method == "POST":
            page = htmx.current_url or request.headers.get("Referer", "")
            if url_has_allowed_host_and_scheme(page, request.get_host()):
                path = urlsplit(page)._replace(scheme="", netloc="").geturl()
                response["Location"] = redirect_to_login(path).url

        # htmx would follow a plain redirect, and draw the sign-in page inside the current one.
        return HttpResponseClientRedirect(response["Location"]) if htmx else response

    return middleware


def _leads_to_sign_in(response: HttpResponseBase) -> bool:
    location = response.get("Location") or ""
    return location.startswith(f"{resolve_url(settings.LOGIN_URL)}?next=")
