"""The web process. The gateway and static files skip Django's middleware."""

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from webapp.bootstrap import set_up_django


def create_app() -> Starlette:
    set_up_django()
    from webapp.releases.gateway import Gateway

    gateway = Gateway()
    libraries = [("django_htmx", "static"), ("ninja", "static"), ("plotly", "package_data")]
    static = StaticFiles(directory=settings.ASSETS / "static", packages=[*libraries])
    return Starlette(
        routes=[*gateway.routes, Mount("/static", static), Mount("", ASGIHandler())],  # type: ignore[arg-type]
        lifespan=gateway.lifespan,
    )
