"""The API's routes for a project's preferences, most of which are its release rule."""

from ninja import Router

from webapp.projects.access import KeyRequest
from webapp.projects.actions import set_preferences
from webapp.releases.rule import PreferencesWithRule, preferences_of

router = Router(tags=["project"])


@router.get("/preferences", response=PreferencesWithRule)
def get_preferences(request: KeyRequest) -> PreferencesWithRule:
    """Get the project's preferences, with its release rule."""
    return preferences_of(request.auth.project)


@router.put("/preferences", response=PreferencesWithRule)
def put_preferences(request: KeyRequest, body: PreferencesWithRule) -> PreferencesWithRule:
    """Replace the project's preferences. A release under way keeps the rule it began with."""
    set_preferences(project=request.auth.project, preferences=body, actor=request.auth.actor)
    return body
