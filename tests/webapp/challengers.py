"""Fixtures for the tests of prompts, synthetic tasks and leaderboards."""

import pytest

from tests import tiny
from tests.webapp.helpers import candidate, store, trace
from tests.webapp.provider import paid_model
from webapp.deployments.actions import set_champion


@pytest.fixture
def labelled(project, api, adapters, settings, tmp_path):
    """Each question ends in a word that names its split. The champion answers "fruit" to all."""
    settings.HOME = tmp_path
    splits = ["train"] * 30 + ["validation"] * 12 + ["held-out"] * 30
    label = {"verdict": "bad", "source": "reviewer", "at_random": True}
    records = [
        trace(f"{text} {split}", "?", id=f"t{n}", split=split, labels=[label | said])
        for n, ((text, kind), split) in enumerate(zip(tiny.questions(72), splits, strict=True))
        for said in [{"correction": kind, "note": f"A note from {split}."}]
    ]
    store(project, *records)
    api.post("/rubrics", tiny.EXACT.model_dump())
    candidate(project, "right", adapters["right"])
    set_champion(candidate=candidate(project, "lazy", adapters["lazy"]), actor="test")
    return project


@pytest.fixture
def provider(project, api):
    """A paid model that names the kind only when its prompt says "think"."""
    with paid_model() as server:
        asked = {"name": "paid", "model": "m", "url": server.url}
        api.post("/candidates", asked | {"input_price": 2, "output_price": 10})
        yield server
