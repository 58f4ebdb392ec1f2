"""The web process. The gateway, ingest and static files skip Django's middleware."""

from typing import cast

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from webapp.core.bootstrap import set_up_django, tune_garbage_collector
from webapp.core.large_requests import CollectAfterLargeRequests

# One reads while the other writes. More web processes add more, where there are cores for them.
_STORING_PROCESSES = 2


def _not_found(request: Request, error: Exception) -> Response:
    """Answer what reaches no app: a missing static file, or a path with a line break in it."""
    return JSONResponse({"error": "There is nothing at this address."}, status_code=404)


def create_app() -> Starlette:
    set_up_django()
    from webapp.gateway.routes import Gateway
    from webapp.mcp_server.route import McpEndpoint
    from webapp.operations.monitoring import Monitor
    from webapp.traces.intake import Intake
    from webapp.traces.storing_processes import StoringProcesses

    gateway = Gateway()
    intake = Intake(StoringProcesses(_STORING_PROCESSES))
    monitor = Monitor(gateway.recorder)
    static = StaticFiles(
        directory=settings.ASSETS / "static",
        packages=[("django_htmx", "static"), ("ninja", "static"), ("plotly", "package_data")],
    )
    django = cast(ASGIApp, ASGIHandler())
    tune_garbage_collector()
    return Starlette(
        routes=[
            *gateway.routes,
            *intake.routes,
            *monitor.routes,
            *McpEndpoint().routes,
            Mount("/static", static),
            Mount("", CollectAfterLargeRequests(django)),
        ],
        middleware=[Middleware(monitor.timing)],
        exception_handlers={404: _not_found},
        lifespan=gateway.lifespan,
    )
