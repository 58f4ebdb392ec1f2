from ninja import Router

from webapp.projects.access import KeyRequest
from webapp.projects.actions import set_preferences
from webapp.projects.preferences import Preferences

router = Router(tags=["project"])


@router.get("/preferences", response=Preferences)
def get_preferences(request: KeyRequest) -> Preferences:
    return request.auth.project.preferences


@router.put("/preferences", response=Preferences)
def put_preferences(request: KeyRequest, body: Preferences) -> Preferences:
    set_preferences(project=request.auth.project, preferences=body, actor=request.auth.actor)
    return body
