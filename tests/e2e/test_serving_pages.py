"""From choosing a base model to a run's page, in a browser."""

import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.e2e.browsing import PATIENCE, assert_usable, create_admin, follow, press
from tests.replicas import replica
from tests.webapp.helpers import trace

pytestmark = pytest.mark.slow


def test_the_pages_print_vllms_command_and_say_who_sampled(installation, page, engine, tiny_model):
    installation.up("--no-inference")
    create_admin(page, installation)
    with replica(engine, slots=2) as server:
        app = installation.project("shop", "--base-model", tiny_model, "--upstream", server.url)
        page.goto(f"{installation.url}/p/shop/deployments/")
        page.get_by_text("Start vLLM for").click()
        expect(page.locator("pre")).to_contain_text(f"vllm serve {tiny_model}")
        assert_usable(page)

        follow(page, "Choose a base model")
        follow(page, "Qwen/Qwen3.5-9B")
        expect(page.locator("pre")).to_contain_text("--tool-call-parser qwen3_coder")
        assert_usable(page)

        label = {"verdict": "bad", "correction": "apple", "source": "reviewer"}
        traces = [trace(text, "?", labels=[label]) for text, _ in tiny.questions(20)]
        app.post("/api/v1/traces", json=traces).raise_for_status()
        follow(page, "a new run")
        settings = {"GRPO steps": "2", "Warm-start epochs": "0", "Longest reply": "33"}
        for name, value in settings.items():
            page.get_by_label(name).fill(value)
        press(page, "Check first")
        expect(page.locator("#sampler")).to_contain_text("Sampled by vLLM", timeout=PATIENCE)
        press(page, "Start the run")
        expect(page.locator("#status .badge")).to_have_text("done", timeout=PATIENCE)
        expect(page.locator("#sampler")).to_contain_text("Sampled by vLLM")
        page.get_by_text("What the server passed").click()
        assert_usable(page)
