"""An admin sets up an agent's environment, and has tasks and prompts written, in a real browser."""

import threading

import pytest
from playwright.sync_api import expect

from tests import tiny, tiny_agent
from tests.e2e.browsing import PATIENCE, assert_usable, create_admin, follow, press
from tests.stand_in import stand_in

pytestmark = pytest.mark.slow
LATER = [{"role": "user", "content": "ta, bye"}, {"role": "assistant", "content": "Bye."}]
LABEL = {"verdict": "bad", "source": "reviewer", "turn": 4, "correction": "fruit"}


def test_the_environment_and_the_writers_are_run_from_their_pages(installation, page, agent_model):
    may_answer = threading.Event()

    def answer(data):
        may_answer.wait(60)
        if "messages" in data:
            return "```\nplease\n```"
        if "call" in data or "real_messages" in data:
            return "dog" if "call" in data else "Thank you very much!"
        return {"tasks": [{"question": "How is a pear tart baked?", "answer": "fruit"}]}

    def sees(text):
        expect(page.get_by_text(text).first).to_be_visible(timeout=PATIENCE)

    with stand_in(answer) as judge:
        installation.environment |= {
            "TRACEWHEEL_BASE_MODEL": agent_model,
            "TRACEWHEEL_JUDGE_URL": judge.url,
            "TRACEWHEEL_JUDGE_MODEL": "m",
        }
        installation.up()
        app = installation.project("shop")
        splits = ["train"] * 12 + ["validation"] * 12 + ["held-out"] * 4
        traces = [
            tiny_agent.trace(n, "animal", split=split, labels=[LABEL])
            for n, split in enumerate(splits)
        ]
        traces[-1]["messages"] += LATER
        app.post("/api/v1/traces", json=traces).raise_for_status()
        app.post("/api/v1/rubrics", json=tiny.EXACT.model_dump())
        app.put("/api/v1/environment", json={"max_turns": 2})

        create_admin(page, installation)
        follow(page, "shop")
        follow(page, "Training")
        follow(page, "Environment")
        follow(page, "look")
        page.get_by_label("It only reads").check()
        assert_usable(page)
        press(page, "Save tool")
        press(page, "Measure the simulation too")
        press(page, "Cancel")
        press(page, "Measure replay")
        sees("4 of 4")
        may_answer.set()
        press(page, "Measure the simulation too")
        sees("Thank you very much!")
        page.get_by_text("Real and simulated results of look").click()
        assert_usable(page)
        page.get_by_label("Played by", exact=False).first.select_option("")
        press(page, "Play one episode")
        sees("It went exactly as recorded.")
        assert_usable(page)

        follow(page, "Releases")
        follow(page, "Prompts and sampling")
        page.get_by_label("Budget, in replies").fill("60")
        press(page, "Optimise")
        sees("tried in")
        assert_usable(page)

        follow(page, "Training")
        follow(page, "More tasks")
        may_answer.clear()
        press(page, "Write tasks")
        press(page, "Cancel")
        sees("It was cancelled.")
        may_answer.set()
        press(page, "Write tasks")
        sees("Of 10 written")
        assert_usable(page)
