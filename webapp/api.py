"""The HTTP API under /api/v1/."""

from functools import cached_property
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import OperationalError
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.views.defaults import page_not_found
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationError
from ninja.openapi.schema import OpenAPISchema
from ninja.parser import Parser
from ninja.types import DictStrAny

from learning.errors import RecordError, UserError
from learning.formats.validation import describe_cause
from learning.types.json_size import MAX_REQUEST_VALUES
from learning.types.json_values import TooManyValues, check_value_count
from webapp.adapter_imports.api import router as adapter_imports
from webapp.core.api_bodies import BodyTooLarge, check_body_size
from webapp.core.errors import Conflict, Forbidden, Unavailable
from webapp.datasets.api import router as datasets
from webapp.deployments.api import router as deployments
from webapp.environments.api import router as environments
from webapp.evals.api import router as evals
from webapp.leaderboard.api import router as leaderboard
from webapp.onboarding.api import router as onboarding
from webapp.operations.api import router as failed_jobs
from webapp.playground.api import router as playground
from webapp.privacy.api import router as privacy
from webapp.problems.api import router as problems
from webapp.projects.access import KeyAuth
from webapp.projects.api import router as projects
from webapp.projects.models import Scope
from webapp.projects.starlette_routes import NO_KEY
from webapp.prompts.api import router as prompts
from webapp.releases.api import router as releases
from webapp.releases.preferences_api import router as preferences
from webapp.review.api import router as review
from webapp.rubrics.api import router as rubrics
from webapp.synthetic.api import router as synthetic
from webapp.traces.api import WEBHOOK_DESCRIPTION
from webapp.traces.api import router as traces
from webapp.traces.import_api import router as imports
from webapp.training.api import router as training
from webapp.training.learning_curves.api import router as learning_curves
from webapp.training.own_loop_api import router as own_loop

_MAX_CAUSES_NAMED = 20
# A cause may quote what was sent.
_MAX_CAUSE_LENGTH = 1000
_REFUSAL = {
    "description": "The request is refused. `error` says why, and what to do.",
    "content": {
        "application/json": {
            "schema": {
                "type": "object",
                "properties": {"error": {"type": "string"}},
                "required": ["error"],
            }
        }
    },
}


class _Api(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        """Return the one schema. The options matter only to an API with a variable prefix."""
        return self._schema

    @cached_property
    def _schema(self) -> OpenAPISchema:
        """Add the webhook, which is served ahead of Django, and every route's refusals."""
        schema = super().get_openapi_schema()
        schema["paths"]["/api/v1/traces"]["post"] = WEBHOOK_DESCRIPTION
        for operations in schema["paths"].values():
            for operation in operations.values():
                operation["responses"].update({"4XX": _REFUSAL, "503": _REFUSAL})
        return schema


class _BoundedParser(Parser):
    def parse_body(self, request: HttpRequest) -> DictStrAny:
        check_body_size(request)
        check_value_count(request.body, MAX_REQUEST_VALUES)
        return super().parse_body(request)


api = _Api(
    title="Tracewheel",
    version="1",
    auth=KeyAuth(Scope.ADMIN),
    parser=_BoundedParser(),
    urls_namespace="api",
)
for router in (
    preferences,
    datasets,
    traces,
    imports,
    deployments,
    adapter_imports,
    environments,
    playground,
    rubrics,
    review,
    evals,
    prompts,
    synthetic,
    training,
    own_loop,
    learning_curves,
    releases,
    problems,
    leaderboard,
    privacy,
    projects,
    onboarding,
    failed_jobs,
):
    api.add_router("", router)


def _describe_cause(cause: dict[str, Any]) -> str:
    # The location begins with "body" or "query", which tells the caller nothing.
    location = cause["loc"][1:]
    # The name of the route's argument may follow, which is "body" too.
    if len(location) > 1 and location[0] == "body":
        location = location[1:]
    return describe_cause(cause | {"loc": location}).removesuffix(".")[:_MAX_CAUSE_LENGTH] + "."


def _explain(error: Exception) -> tuple[int, str]:
    """Return the status and the message with which an error is answered."""
    match error:
        case AuthenticationError():
            return 401, NO_KEY
        case TooManyValues() | BodyTooLarge():
            return 413, str(error)
        case HttpError(__cause__=TooManyValues() | BodyTooLarge() | RequestDataTooBig() as cause):
            # Ninja answers any error of its parser with one sentence of its own.
            return _explain(cause)
        case HttpError():
            return error.status_code, str(error)
        case ValidationError():
            problems = error.errors[:_MAX_CAUSES_NAMED]
            return 422, " ".join(_describe_cause(problem) for problem in problems)
        case Http404():
            return 404, "This project has nothing at this address."
        case RequestDataTooBig():
            return 413, "The request is larger than 64 MB: send it in parts."
        case OperationalError():
            return 503, "The database is busy or away: try again."
        case Unavailable():
            return 503, str(error)
        case Forbidden():
            return 403, str(error)
        case Conflict():
            return 409, str(error)
        case _:
            return 400, str(error)


def _refuse(request: HttpRequest, error: Exception) -> HttpResponse:
    status, message = _explain(error)
    headers = {"Retry-After": "2"} if status == 503 else None
    return JsonResponse({"error": message}, status=status, headers=headers)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Answer an address that matches no route: in JSON under /api/, and else with a page."""
    if request.path.startswith("/api/"):
        return _refuse(request, Http404())
    return page_not_found(request, exception)


for kind in (
    AuthenticationError,
    HttpError,
    ValidationError,
    Http404,
    RequestDataTooBig,
    OperationalError,
    UserError,
    RecordError,
):
    api.add_exception_handler(kind, _refuse)  # type: ignore[arg-type]
