"""Signing in, and creating an account from a setup link or an invitation."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse_lazy

from learning.errors import UserError
from webapp.projects import people
from webapp.projects.forms import AccountForm
from webapp.projects.models import User

AUTH_BACKEND = "django.contrib.auth.backends.ModelBackend"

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
        admin = people.create_first_admin(token=token, **form.cleaned_data)
        login(request, admin, AUTH_BACKEND)
        return redirect("projects")
    return render(request, "projects/setup.html", {"form": form})


def invitation(request: HttpRequest, token: str) -> HttpResponse:
    found = people.find_invitation(token)
    if found is None:
        return render(request, "projects/invitation.html", status=410)
    form = AccountForm(request.POST or None)
    if request.method == "POST" and (request.user.is_authenticated or form.is_valid()):
        try:
            if isinstance(request.user, User):
                role = people.accept_invitation(invitation=found, user=request.user)
                messages.success(request, f"Your role in {found.project} is {role}.")
            else:
                user = people.join_as_new(invitation=found, **form.cleaned_data)
                login(request, user, AUTH_BACKEND)
            return redirect("overview", found.project)
        except UserError as error:
            messages.error(request, str(error))
    context = {"invitation": found, "form": form, "single_sign_on": bool(settings.OIDC_ISSUER)}
    return render(request, "projects/invitation.html", context)
