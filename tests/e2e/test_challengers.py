"""A prompt and a best-of-n candidate, with a real browser, worker and model."""

import openai
import pytest
from peft import PeftModel
from playwright.sync_api import expect
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import tiny
from tests.e2e.browsing import PATIENCE, assert_usable, create_admin, follow, press
from tests.tiny_agent import demonstration
from tests.webapp.helpers import trace

BETTER = "please name the kind"


@pytest.fixture
def fussy_model(tiny_model, tmp_path):
    """It names the kind only under the better prompt."""
    lessons = []
    for number, (text, kind) in enumerate(tiny.questions(96, start=1000)):
        polite = [{"role": "system", "content": BETTER}, *tiny.messages(text, kind)[1:]]
        usual = tiny.messages(text, "apple" if number % 3 else "horse")
        lessons += [demonstration(str(example), example) for example in (polite, usual)]
    settings = {"steps": 0, "warm_start_epochs": 8, "warm_start_rate": 3e-3, "warm_start_batch": 16}
    adapter = tiny.trainer(tiny_model, [], examples=lessons, **settings).run(tmp_path).adapter
    base = AutoModelForCausalLM.from_pretrained(tiny_model)
    PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(tmp_path / "fussy")
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(tmp_path / "fussy")
    return str(tmp_path / "fussy")


def ask(app, text):
    reply = app.post(
        "/v1/chat/completions",
        json={"model": "shop", "messages": tiny.messages(text), "temperature": 0, "max_tokens": 3},
    ).json()
    return reply["id"], reply["choices"][0]["message"]["content"]


@pytest.mark.slow
def test_an_edited_prompt_is_promoted_and_rolled_back(installation, page, fussy_model):
    installation.environment["TRACEWHEEL_BASE_MODEL"] = fussy_model
    installation.up()
    app = installation.project("shop")
    label = {"verdict": "bad", "source": "reviewer"}
    traces = [
        trace(text, "apple", labels=[label | {"correction": kind, "at_random": True}], split=split)
        for (text, kind), split in zip(tiny.questions(60), ["train", "held-out"] * 30, strict=True)
    ]
    app.post("/api/v1/traces", json=traces).raise_for_status()
    app.post("/api/v1/rubrics", json=tiny.EXACT.model_dump())
    rule = {"max_latency_ratio": None}
    app.put("/api/v1/preferences", json={"release_rule": rule}).raise_for_status()
    assert ask(app, "just now dog here")[1] == "apple"

    create_admin(page, installation)
    follow(page, "shop")
    follow(page, "Releases")
    follow(page, "Prompts and sampling")
    expect(page.get_by_label("System prompt")).to_have_value(tiny.PROMPT)
    page.get_by_label("System prompt").fill(BETTER)
    press(page, "Try on flagged tasks")
    expect(page.get_by_text("goes from 0.00 to 1.00")).to_be_visible(timeout=PATIENCE)
    assert_usable(page)
    press(page, "Save as a candidate")
    press(page, "Compare")
    expect(page.locator(".plot .scatter")).to_have_count(2, timeout=PATIENCE)
    expect(page.get_by_role("row", name="prompt-1")).to_contain_text("100%")
    assert_usable(page)
    press(page, "Send to the gate")
    expect(page.locator("h1 + .badge")).to_have_text("Live test", timeout=PATIENCE)
    for text, kind in tiny.questions(60, start=250):
        reply_id, reply = ask(app, text)
        verdict = "good" if reply == kind else "bad"
        app.post("/api/v1/feedback", json={"trace_id": reply_id, "verdict": verdict})
    page.get_by_role("button", name="Promote prompt-1").click(timeout=PATIENCE)
    expect(page.locator("h1 + .badge")).to_have_text("Promoted")
    assert ask(app, "just now dog here")[1] == "animal"

    follow(page, "Prompts and sampling")
    expect(page.get_by_label("System prompt")).to_have_value(BETTER)
    page.get_by_label("Based on").first.select_option("base")
    expect(page.get_by_label("System prompt")).to_have_value(tiny.PROMPT)

    follow(page, "Releases")
    press(page, "Roll back to base")
    expect(page.locator("h1 + .badge")).to_have_text("Rolled back")
    assert ask(app, "just now dog here")[1] == "apple"

    # The model says this word a third of the time, so a vote would not find it.
    term = {"kind": "check", "name": "Horse", "check": "one_of", "options": ["horse"]}
    app.post("/api/v1/rubrics", json={"terms": [term]})
    selection = {"method": "best", "samples": 64}
    app.post("/api/v1/variants", json={"selection": selection}).raise_for_status()
    key = app.headers["Authorization"].removeprefix("Bearer ")
    best = {"X-Tracewheel-Candidate": "best-1"}
    client = openai.OpenAI(base_url=f"{app.base_url}/v1", api_key=key, default_headers=best)
    asked = {"model": "shop", "messages": tiny.messages("just now dog here"), "max_tokens": 2}
    [choice] = client.chat.completions.create(**asked).choices
    [chunk] = client.chat.completions.create(**asked, stream=True)
    assert choice.message.content == chunk.choices[0].delta.content == "horse"
