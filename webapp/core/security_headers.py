"""Middleware that sets the content security policy, and decides whether cookies are secure."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

# This allows an empty style element, which plotly adds and then fills through the DOM.
_EMPTY_STYLE_HASH = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'self'; style-src 'self' {_EMPTY_STYLE_HASH}; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def security_headers(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        # The operator's proxy speaks HTTPS unless it says otherwise, so no redirect can loop.
        request.META.setdefault("HTTP_X_FORWARDED_PROTO", "https")
        response = respond(request)
        response.setdefault("Content-Security-Policy", _POLICY)
        if not request.is_secure():
            # Only loopback serves pages over HTTP, and Safari would drop a secure cookie there.
            for cookie in response.cookies.values():
                cookie["secure"] = ""
        return response

    return middleware
