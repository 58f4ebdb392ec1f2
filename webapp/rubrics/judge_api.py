"""The API's routes for the project's judge."""

from datetime import date

from django.db import transaction
from django.forms.models import model_to_dict
from ninja import Router
from pydantic import Field

from learning.types.records import Record
from webapp.core.api_forms import cleaned_data_of
from webapp.core.requests import Plain, StrictRequest
from webapp.projects.access import KeyRequest
from webapp.projects.models import Project
from webapp.rubrics.actions import configure_judge
from webapp.rubrics.forms import JudgeForm
from webapp.rubrics.judge_check import JudgeCheck, check_judge
from webapp.rubrics.judges import judge_name, judge_setting_of, recent_usage
from webapp.rubrics.models import current_rubric

router = Router(tags=["judge"])


class JudgePatch(StrictRequest):
    """Changes to the judge's setting. A field that is left out keeps its value."""

    url: Plain = Field("", description="An OpenAI-compatible address. Empty: the installation's.")
    model: Plain = ""
    key: Plain = Field("", description="The stored one is kept only while the address stays.")
    daily_tokens: int | None = Field(None, description="Null for no limit.")
    price: float | None = Field(None, description="Of a million tokens.")
    concurrency: int = Field(8, description="Calls at once, from 1 to 64.")
    max_characters: int = Field(60_000, description="A longer conversation is shortened.")
    separate_calls: bool = Field(False, description="Ask about each reply of a group alone.")


class JudgeUsageResponse(Record):
    """What the project asked of its judge on one day, in UTC."""

    day: date
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int


class JudgeResponse(Record):
    """The judge's setting, without its key."""

    url: str
    model: str
    has_key: bool
    daily_tokens: int | None
    price: float | None
    concurrency: int
    max_characters: int
    separate_calls: bool
    model_in_use: str = Field(description="This model, the installation's judge, or the base.")
    rubric_version: int = Field(description="A first judge adds its terms to an unedited rubric.")
    usage: list[JudgeUsageResponse]


def _describe(project: Project) -> JudgeResponse:
    setting = judge_setting_of(project)
    return JudgeResponse(
        **model_to_dict(setting, JudgeForm.Meta.fields),
        has_key=bool(setting.encrypted_key),
        model_in_use=judge_name(project),
        rubric_version=current_rubric(project).number,
        usage=[
            JudgeUsageResponse.model_validate(day, from_attributes=True)
            for day in recent_usage(project)
        ],
    )


@router.get("/judge", response=JudgeResponse)
def get_judge(request: KeyRequest) -> JudgeResponse:
    """Return the judge's setting and its recent usage. Its key is never returned."""
    return _describe(request.auth.project)


@router.patch("/judge", response=JudgeResponse)
def patch_judge(request: KeyRequest, body: JudgePatch) -> JudgeResponse:
    """Change only the fields that are sent."""
    project = request.auth.project
    with transaction.atomic():
        # Two changes that arrive together must not undo each other.
        project.lock()
        setting = judge_setting_of(project)
        stored = model_to_dict(setting, JudgeForm.Meta.fields)
        form = JudgeForm(stored | body.model_dump(exclude_unset=True), instance=setting)
        judge_key = cleaned_data_of(form)["key"]
        configure_judge(setting=setting, key=judge_key, actor=request.auth.actor)
    return _describe(project)


@router.post("/judge/test", response=JudgeCheck)
def post_judge_test(request: KeyRequest) -> JudgeCheck:
    """Ask the judge about a right sum and a wrong one."""
    return check_judge(request.auth.project)
