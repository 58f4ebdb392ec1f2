import asyncio
import shutil
from contextlib import contextmanager

import openai
import pytest
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections
from starlette.applications import Starlette

from tests.support import serving
from tests.webapp.helpers import candidate
from webapp.core import peers
from webapp.deployments.actions import set_champion
from webapp.gateway.routes import Gateway


@pytest.fixture
def start_gateway(transactional_db, project, api, adapters):
    set_champion(candidate=candidate(project, "old", adapters["lazy"]), actor="test")
    candidate(project, "new", adapters["right"])

    @contextmanager
    def start():
        gateway = Gateway()
        with serving(Starlette(routes=gateway.routes, lifespan=gateway.lifespan)) as url:
            yield openai.OpenAI(base_url=f"{url}/v1", api_key=api.key, max_retries=0)

    yield start
    asyncio.run(sync_to_async(connections.close_all)())
    shutil.rmtree(settings.HOME / "spool", ignore_errors=True)
    (settings.HOME / "routing.json").unlink(missing_ok=True)
    if peers.are_possible():
        peers.client().delete(peers.key("handover"))


@pytest.fixture
def client(start_gateway):
    with start_gateway() as client:
        yield client
