import asyncio
import shutil

import openai
import pytest
from asgiref.sync import sync_to_async
from django.db import connections
from starlette.applications import Starlette

from tests import tiny
from tests.spans import chat_span, request_of
from tests.support import serving
from tests.webapp.helpers import candidate
from webapp.deployments.actions import set_champion
from webapp.projects.actions import create_api_key
from webapp.releases.actions import open_release
from webapp.releases.gateway import Gateway
from webapp.traces.models import Call

pytestmark = pytest.mark.django_db(transaction=True)
DOG = tiny.messages("just now dog here")


@pytest.fixture
def client(project, api, adapters):
    set_champion(candidate=candidate(project, "old", adapters["lazy"]), actor="test")
    candidate(project, "new", adapters["right"])
    gateway = Gateway()
    with serving(Starlette(routes=gateway.routes, lifespan=gateway.lifespan)) as url:
        yield openai.OpenAI(base_url=f"{url}/v1", api_key=api.key, max_retries=0)
    asyncio.run(sync_to_async(connections.close_all)())


def ask(client, messages=DOG, **options):
    options = {"model": "shop", "temperature": 0, "max_tokens": 4} | options
    return client.chat.completions.create(messages=messages, **options)


def text(reply):
    return reply.choices[0].message.content


def go_live(project):
    open_release(challenger=project.candidates.get(name="new"), actor="test")
    project.releases.update(status="live", salt="fixed")


def test_calls_that_continue_a_conversation_are_one_trace(client, api):
    first = ask(client)
    more = [first.choices[0].message.model_dump(), {"role": "user", "content": "pear"}]
    second = ask(client, DOG + more)
    for reply, verdict in ((first, "bad"), (second, "good")):
        api.post("/feedback", {"trace_id": reply.id, "verdict": verdict})
    [stored] = api.get("/traces").json()["items"]
    assert api.get(f"/traces/{second.id}").json() == stored
    assert [(label["turn"], label["verdict"]) for label in stored["labels"]] == [
        (2, "bad"),
        (4, "good"),
    ]
    assert (first.model, text(first)) == ("shop", "fruit")
    assert [model.id for model in client.models.list()] == ["shop"]


@pytest.mark.parametrize("joined_by", ["reply id", "traceparent", "reply id, with no messages"])
def test_a_call_that_also_comes_by_otlp_is_one_record(client, api, joined_by):
    caller = {"traceparent": f"00-{1:032x}-{7:016x}-01"} if joined_by == "traceparent" else {}
    reply = ask(client, extra_headers=caller, user="ada")
    said = [] if "no messages" in joined_by else [*DOG, {"role": "assistant", "content": "fr"}]
    span = chat_span(1, 7, said, reply=None if caller else reply.id, session="s")
    assert api.send("/v1/traces", request_of([span])).content == b""
    [stored] = api.traces()
    [call] = stored["calls"]
    assert (stored["id"], stored["user_id"], stored["session_id"]) == (reply.id, "ada", "s")
    assert (call["candidate"], call["span"]) == ("old", f"{7:016x}")
    assert stored["messages"][-1]["content"] == "fruit"
    assert api.traces(adapter="old") == [stored]


def test_an_admin_can_ask_a_candidate_and_nothing_is_recorded(client, project):
    pinned = {"X-Tracewheel-Candidate": "new"}
    assert text(ask(client, extra_headers=pinned)) == "animal"
    assert not project.traces.exists()
    key = create_api_key(project=project, name="app", scopes=["inference"], actor="test")
    with pytest.raises(openai.PermissionDeniedError):
        ask(client.with_options(api_key=key), extra_headers=pinned)


def test_a_live_test_splits_users_and_keeps_each_in_one_arm(client, project):
    go_live(project)
    first, again = ([text(ask(client, user=f"u{n}")) for n in range(20)] for _ in range(2))
    assert first == again
    assert set(first) == {"fruit", "animal"}
    served = set(Call.objects.values_list("arm", "candidate"))
    assert served == {("champion", "old"), ("challenger", "new")}


def test_the_champion_answers_for_a_failing_challenger_which_scores_zero(client, project, api):
    go_live(project)
    shutil.rmtree(project.candidates.get(name="new").adapter.path)
    replies = [ask(client, user=f"u{n}") for n in range(10)]
    for reply in replies:
        api.post("/feedback", {"trace_id": reply.id, "verdict": "good"})
    live = api.post("/releases/1/check").json()["live"]
    assert {text(reply) for reply in replies} == {"fruit"}
    assert (live["units"], live["champion"]["mean"], live["challenger"]["mean"]) == (10, 1, 0)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"model": "other"}, openai.NotFoundError),
        ({"messages": []}, openai.BadRequestError),
        ({"max_tokens": 0}, openai.BadRequestError),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, openai.AuthenticationError),
        ({"extra_headers": {"X-Tracewheel-Candidate": "nobody"}}, openai.NotFoundError),
    ],
)
def test_errors_come_in_openais_form(client, options, error):
    with pytest.raises(error) as caught:
        ask(client, **options)
    assert caught.value.body["message"]
