"""Secrets that come out the same when a form is sent again, as by a reload or a double click."""

import base64
import json
import secrets

from django.http import HttpRequest
from django.utils.crypto import salted_hmac


def secret_of_form(request: HttpRequest) -> str:
    """Return an unguessable secret, which only this form in this session can give again.

    Django masks the CSRF token anew for each page that it renders, and the mask is stored nowhere.
    So the token tells one showing of a form from the next, and makes the secret random.
    """
    if not request.POST.get("csrfmiddlewaretoken"):
        return secrets.token_urlsafe(32)

    submission = json.dumps([request.session.session_key, request.path, list(request.POST.lists())])
    signature = salted_hmac("form secrets", submission, algorithm="sha256").digest()
    return base64.urlsafe_b64encode(signature).decode().rstrip("=")
