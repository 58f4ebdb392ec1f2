"""The API's routes for a project's preferences, most of which are its release rule."""

import pydantic
from django.db import transaction
from ninja import Router
from ninja.errors import ValidationError

from webapp.projects.access import KeyRequest
from webapp.projects.actions import set_preferences
from webapp.releases.rule import PreferencesPatch, PreferencesWithRule, preferences_of

router = Router(tags=["project"])


@router.get("/preferences", response=PreferencesWithRule)
def get_preferences(request: KeyRequest) -> PreferencesWithRule:
    """Get the project's preferences, with its release rule."""
    return preferences_of(request.auth.project)


@router.put("/preferences", response=PreferencesWithRule)
def put_preferences(request: KeyRequest, body: PreferencesWithRule) -> PreferencesWithRule:
    """Replace the project's preferences. A field that is left out takes its default.

    A release under way keeps the rule it began with.
    """
    set_preferences(project=request.auth.project, preferences=body, actor=request.auth.actor)
    return body


@router.patch("/preferences", response=PreferencesWithRule)
def patch_preferences(request: KeyRequest, body: PreferencesPatch) -> PreferencesWithRule:
    """Change only the fields that are sent, in the release rule too.

    A release under way keeps the rule it began with.
    """
    project = request.auth.project
    with transaction.atomic():
        # Two changes that arrive together must not undo each other.
        project.lock()
        project.refresh_from_db(fields=["stored_preferences"])
        try:
            preferences = body.applied_to(preferences_of(project))
        except pydantic.ValidationError as error:
            raise _as_refusal_of_body(error) from error
        set_preferences(project=project, preferences=preferences, actor=request.auth.actor)
    return preferences


def _as_refusal_of_body(error: pydantic.ValidationError) -> ValidationError:
    """Return the error that the API gives when a body fails its own checks."""
    causes = [{**cause, "loc": ("body", *cause["loc"])} for cause in error.errors()]
    return ValidationError(causes)
