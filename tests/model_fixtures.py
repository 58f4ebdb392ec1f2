"""The tiny models, their adapters and their servers, each made once in a test process."""

import pytest
import torch

from learning.models.policy import load_policy
from learning.server.app import create_app
from learning.server.engine import Engine
from tests import tiny, tiny_agent
from tests.support import serving


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.save_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def adapters(tiny_model, tmp_path_factory):
    """One adapter that names the kind, and one that answers "fruit" to everything."""
    lessons = {
        "right": tiny.tasks(64),
        "lazy": [tiny.with_reference(task, "fruit") for task in tiny.tasks(64)],
    }
    settings = {"steps": 0, "warm_start_epochs": 10, "warm_start_rate": 3e-3}
    return {
        name: tiny.trainer(tiny_model, tasks, examples=tiny.examples(tasks), **settings)
        .run(tmp_path_factory.mktemp(name))
        .adapter
        for name, tasks in lessons.items()
    }


@pytest.fixture(scope="session")
def engine(tiny_model):
    return Engine(load_policy(tiny_model, torch.float32))


@pytest.fixture(scope="session")
def inference_url(engine):
    with serving(create_app(engine)) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="session")
def agent_model(tmp_path_factory):
    return tiny_agent.save_model(tmp_path_factory.mktemp("agent-model"))


@pytest.fixture(scope="session")
def agent_url(agent_model):
    with serving(create_app(Engine(load_policy(agent_model, torch.float32)))) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="session")
def guessing_agent(agent_model, tmp_path_factory):
    settings = {"steps": 0, "warm_start_epochs": 8, "warm_start_rate": 3e-3}
    lessons = tiny_agent.guessing_lessons(64)
    trainer = tiny.trainer(agent_model, [], examples=lessons, **settings)
    return trainer.run(tmp_path_factory.mktemp("guessing")).adapter
