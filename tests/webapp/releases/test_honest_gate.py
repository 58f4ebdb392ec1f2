"""The gate counts independent units, asks as production does, and knows when it cannot measure."""

import json
from itertools import groupby

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support import serving
from tests.templates import json_format
from tests.webapp.helpers import set_rule, store
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob

GOOD = {"verdict": "good", "source": "reviewer"}
BAD = {"verdict": "bad", "source": "reviewer"}


class Models:
    """A server for two candidates, whose replies a test writes, as a fault would give them."""

    def __init__(self):
        self.requests = []
        self.replies = {}

    async def chat(self, request):
        body = await request.json()
        self.requests.append(body)
        said = self.replies[body["model"]](body["messages"][-1]["content"], body)
        if isinstance(said, JSONResponse):
            return said
        message = said if isinstance(said, dict) else {"content": said}
        reason = message.pop("finish_reason", "stop")
        return JSONResponse({"choices": [{"message": message, "finish_reason": reason}]})


@pytest.fixture
def models(project):
    set_rule(project)
    models = Models()
    app = Starlette(routes=[Route("/v1/chat/completions", models.chat, methods=["POST"])])
    with serving(app) as url:
        project.endpoints.get().replicas.update(url=f"{url}/v1")
        project.candidates.update(model="old")
        yield models


@pytest.fixture
def gate(project, models):
    def run(champion, challenger, **fields):
        models.replies = {"old": champion, "new": challenger}
        endpoint = project.endpoints.get()
        new = project.candidates.create(name="new", model="new", endpoint=endpoint, **fields)
        release = open_release(challenger=new, actor="test")
        OfflineJob.perform(release.offline_job.pk)
        release.refresh_from_db()
        return release

    return run


def held_out(project, count, reply, *, turns=1, label=GOOD, group=lambda number: "", **fields):
    for number in range(count):
        messages = []
        for turn in range(turns):
            question = f"{number} {turn}"
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": reply(question, {})})
        record = {"messages": messages, "labels": [label], "group": group(number)}
        store(project, {"id": str(number), "split": "held-out", **record, **fields})


def route(question, request):
    return json.dumps({"from": f"city {question}", "to": "Leeds", "seats": 2})


def swapped(question, request):
    return json.dumps({"from": "Leeds", "to": f"city {question}", "seats": 2})


def test_a_challenger_with_swapped_values_is_rejected(project, gate):
    held_out(project, 30, route, model="old")
    set_rule(project, offline_gain=False)
    assert gate(route, swapped).status == "rejected"


def test_other_spacing_and_order_are_no_loss(project, gate):
    held_out(project, 30, route, model="teacher")

    def reordered(question, request):
        return json.dumps(json.loads(route(question, request)), sort_keys=True, indent=2)

    release = gate(swapped, reordered)
    assert (release.status, release.offline["measures"][0]["challenger"]) == ("live", 1)


def test_a_think_block_left_in_the_content_is_not_scored(project, gate):
    def thinking(thought):
        return lambda *asked: f"<think>\n{thought}\n</think>\n\n{route(*asked)}"

    held_out(project, 30, thinking("They want Leeds."), model="teacher")
    release = gate(swapped, thinking("Where to?"))
    assert (release.status, release.offline["measures"][0]["challenger"]) == ("live", 1)


def test_a_tool_choice_is_not_sent_without_tools(project, gate, models):
    held_out(project, 30, route, model="teacher", tool_choice="auto", max_tokens=77)
    gate(swapped, route)
    sent = {(request["max_tokens"], request.get("tool_choice")) for request in models.requests}
    assert sent == {(77, None)}


def test_the_tasks_of_a_group_are_one_unit(project, gate):
    held_out(project, 21, route, turns=4, group=lambda number: f"group {number % 7}")
    release = gate(swapped, route)
    [measure] = release.offline["measures"]
    assert (release.status, measure["tasks"], measure["units"]) == ("inconclusive", 84, 7)
    assert "only 7 conversations or groups" in release.reason
    assert measure["interval"][1] - measure["interval"][0] > 0.4


def test_a_conversations_turns_are_asked_together(project, gate, models, monkeypatch):
    monkeypatch.setattr("webapp.deployments.serving._CONCURRENCY", 1)
    held_out(project, 20, route, turns=3)
    gate(route, route)
    asked = [body["messages"][0]["content"] for body in models.requests if body["model"] == "new"]
    assert [len([*turns]) for _, turns in groupby(asked[-60:])] == [3] * 20


def test_the_gate_sends_productions_settings_and_leaves_none_to_the_server(project, gate, models):
    asked = {"response_format": json_format({}), "stop": ["\n\n"], "max_tokens": 77, "top_p": 0.9}
    held_out(project, 20, route, **asked)
    gate(route, route, thinking=False)
    old, new = (
        {name: value for name, value in request.items() if name not in ("messages", "model")}
        for request in (models.requests[0], models.requests[-1])
    )
    penalties = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}
    assert old == asked | penalties | {"temperature": 0, "top_k": -1, "min_p": 0}
    assert new == old | {"chat_template_kwargs": {"enable_thinking": False}}


def test_a_limit_that_production_did_not_set_does_not_cut_off_a_model_that_thinks(project, gate):
    def thinking(question, request):
        if "max_tokens" in request:
            return {"content": None, "reasoning": "Let me see", "finish_reason": "length"}
        return {"content": route(question, request), "reasoning": "Let me see. Yes."}

    held_out(project, 30, route)
    assert gate(swapped, thinking).status == "live"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": None, "reasoning": "fruit"}, "--reasoning-parser"),
        ({"content": "<think>Hm.</think>{}"}, "reasoning was left in their content"),
        ({"content": " "}, "no content"),
        ({"content": '<tool_call>{"name": "find"}'}, "--tool-call-parser"),
        ({"content": "Sure! Here it is."}, "response_format"),
    ],
)
def test_empty_or_unreadable_replies_stop_the_gate(project, gate, message, cause):
    held_out(project, 20, route, response_format={"type": "json_object"})
    release = gate(route, lambda *_: dict(message))
    assert (release.status, release.reason[:21]) == ("failed", "The serving is broken")
    assert cause in release.reason


def test_a_champion_that_fails_its_own_good_answers_stops_the_gate(project, gate):
    held_out(project, 20, route, model="old")
    release = gate(swapped, route)
    assert release.status == "failed"
    assert release.reason.startswith("The measure or the serving is broken: base matches only 0%")


def test_failed_conversations_show_a_gain_only_by_a_judge_that_was_set(project, gate, judge):
    held_out(project, 24, lambda *_: "A wrong turn.", turns=2, label=BAD | {"note": "No refund."})
    release = gate(lambda *_: "A wrong turn.", lambda *_: "Refunded.")
    [measure] = release.offline["measures"]
    assert (release.status, measure["name"], measure["units"]) == (
        "live",
        "failed conversations",
        24,
    )
    told = judge.requests[0].data
    assert (told["reviewer_notes"], told["failed_attempt"][0]["content"]) == (
        ["No refund."],
        "A wrong turn.",
    )


def test_with_no_judge_failed_conversations_are_no_evidence(project, gate):
    held_out(project, 24, lambda *_: "A wrong turn.", turns=2, label=BAD)
    assert gate(route, route).reason.startswith("Only 0 held-out tasks")


def test_a_near_miss_is_no_gain_over_an_empty_reply(project, gate):
    held_out(project, 60, route, model="teacher")
    assert gate(lambda *_: "", swapped).status == "inconclusive"


def test_the_limit_leaves_a_token_for_each_digit(project, gate, models):
    digits = "1234567890" * 10
    held_out(project, 20, lambda *_: digits)
    gate(lambda *_: digits, lambda *_: digits)
    assert models.requests[0]["max_tokens"] == 208


def test_a_provider_that_refuses_a_field_is_asked_again_in_its_own_terms(project, gate, models):
    def strict(question, request):
        if "max_tokens" in request:
            return JSONResponse({"error": {"message": "Use 'max_completion_tokens' instead."}}, 400)
        return route(question, request)

    held_out(project, 30, route, max_tokens=50, top_k=5)
    project.endpoints.update(external=True)
    assert gate(swapped, strict).status == "live"
    assert models.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
