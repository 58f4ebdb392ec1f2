"""Middleware that sets the content security policy, and decides whether cookies are secure."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from django.http import HttpRequest, HttpResponseBase

_STYLE_IN_SCRIPT = re.compile(rb'createElement\("style"\);[^`]{0,200}textContent=`([^`]*)`')


def _plotly_styles() -> list[bytes]:
    """Return the text of each style element that the installed plotly adds to a page."""
    script = files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    # It adds one element empty, and then fills it through the DOM.
    return [b"", *_STYLE_IN_SCRIPT.findall(script)]


def _hash_source(style: bytes) -> str:
    digest = base64.b64encode(hashlib.sha256(style).digest()).decode()
    return f"'sha256-{digest}'"


@cache
def _policy() -> str:
    styles = " ".join(_hash_source(style) for style in _plotly_styles())
    return (
        f"default-src 'self'; style-src 'self' {styles}; img-src 'self' data:; "
        "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    )


def security_headers(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        # The operator's proxy speaks HTTPS unless it says otherwise, so no redirect can loop.
        request.META.setdefault("HTTP_X_FORWARDED_PROTO", "https")
        response = respond(request)
        response.setdefault("Content-Security-Policy", _policy())
        if not request.is_secure():
            # Only loopback serves pages over HTTP, and Safari would drop a secure cookie there.
            for cookie in response.cookies.values():
                cookie["secure"] = ""
        return response

    return middleware
