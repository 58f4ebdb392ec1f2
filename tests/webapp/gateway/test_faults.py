import errno

import openai
import pytest
from django.db import OperationalError
from starlette.responses import Response

from tests.support import wait_for
from tests.webapp.gateway.asking import DOG, ask, delta, provider, text
from tests.webapp.helpers import go_live
from webapp.cli.supervisor import free_port
from webapp.core import spool
from webapp.deployments.targets import Target
from webapp.gateway import recorder, routing
from webapp.releases.status import Status


@pytest.mark.parametrize("stream", [False, True])
def test_the_fallback_answers_for_a_failing_champion_but_not_a_bad_request(client, api, stream):
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        api.post("/fallback", {"candidate": "new"}, "PUT")
        paid.reply = (
            [{"error": {"message": "Overloaded."}}] if stream else Response(status_code=500)
        )
        reply = ask(client, stream=stream)
        assert (
            "".join(chunk.choices[0].delta.content for chunk in reply) if stream else text(reply)
        ) == "animal"
        paid.reply = Response(status_code=400)
        with pytest.raises(openai.BadRequestError):
            ask(client, stream=stream)
    assert [trace["model"] for trace in api.traces()] == ["paid", "new"]


def test_the_champion_steps_in_for_a_challenger_that_hangs(client, project, api):
    with provider(api) as paid:
        paid.reply = None
        go_live(project, "paid", challenger_seconds=0.2)
        assert {text(ask(client, user=f"u{n}")) for n in range(8)} == {"fruit"}
    failed = next(
        guardrail
        for guardrail in api.post("/releases/1/check").json()["live"]["guardrails"]
        if guardrail["kind"] == "errors"
    )
    assert (failed["champion"], failed["challenger"]) == (0, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_the_fallback_steps_in_for_a_champion_that_hangs(client, api, stream):
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        api.post("/fallback", {"candidate": "new", "seconds": 0.2}, "PUT")
        paid.reply = None
        reply = ask(client, stream=stream, timeout=60)
        pieces = [chunk.choices[0].delta.content for chunk in reply] if stream else [text(reply)]
    assert "".join(pieces) == "animal"


def test_a_prompts_variables_are_filled_from_each_request(client, project, api):
    edit = {"system_prompt": "Help {{user}}.", "app_prompt": "The user is {{user}}."}
    with provider(api) as paid:
        api.post("/variants", edit | {"candidate": "paid"})
        go_live(project, "prompt-1", Status.PROMOTED)
        ask(client, [{"role": "system", "content": "The user is Ada."}, DOG[1]])
    assert paid.requests[0].body["messages"][0]["content"] == "Help Ada."
    assert api.traces()[0]["messages"][0]["content"] == "The user is Ada."


def test_a_replica_that_is_down_costs_no_request(client, project, api):
    api.post(
        f"/deployments/{project.endpoints.get().pk}/replicas",
        {"url": f"http://127.0.0.1:{free_port()}/v1"},
    )
    assert {text(ask(client, user=f"u{n}")) for n in range(8)} == {"fruit"}


def test_calls_made_while_the_database_is_away_are_stored_once_after_a_restart(
    start_gateway, api, monkeypatch
):
    def away(*_, **__):
        raise OperationalError

    with start_gateway() as client:
        ids = [ask(client, user="before").id]
        assert len(api.traces()) == 1
        monkeypatch.setattr(routing, "_read_table", away)
        monkeypatch.setattr(recorder, "ingest", away)
        ids.append(ask(client, user="during").id)
    with start_gateway() as client:
        ids.append(ask(client, user="restarted").id)
    # As if a process had been killed between its commit and the file's deletion, and in a write.
    first = spool.waiting()[0]
    first.with_name(f"{first.name}-again").write_bytes(first.read_bytes() + b'{"project": 1, "cal')
    monkeypatch.undo()
    with start_gateway():
        wait_for(lambda: not spool.waiting(), 30)
    assert sorted(trace["id"] for trace in api.traces()) == sorted(ids)


def test_a_full_disk_loses_no_call(client, api, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool.Writer, "append", full)
    reply = ask(client)
    assert [trace["id"] for trace in wait_for(api.traces, 30)] == [reply.id]


def test_a_shadow_is_never_returned_and_its_tool_calls_are_reviewed_first(
    client, project, api, signed_in
):
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}

    def shadowed(count):
        return wait_for(
            lambda: (
                (checked := api.post("/releases/1/check").json())["shadow"]["requests"] == count
                and checked
            ),
            30,
        )

    with provider(api) as paid:
        go_live(project, "paid", Status.SHADOW, shadow_requests=3)
        for n, paid.reply in enumerate(
            [{"content": "fruit"}, {"content": "Hm."}, {"tool_calls": [call]}], 1
        ):
            assert (
                "".join(chunk.choices[0].delta.content for chunk in ask(client, stream=True))
                == "fruit"
            )
            release = shadowed(n)
    assert [release["shadow"][key] for key in ("same", "text", "tools", "done")] == [1, 1, 1, True]
    assert {trace["model"] for trace in api.traces()} == {"old"}
    reviewer = signed_in("reviewer")
    page = reviewer.post("/p/shop/releases/1/blind/", follow=True).text
    assert ("refund" in page, "paid" in page, "2 left" in page) == (True, False, True)
    assert "Shadow: 3 requests" in reviewer.get("/p/shop/releases/1/").text
    assert (release["status"], api.post("/releases/1/live").json()["status"]) == ("shadow", "live")


def test_a_challenger_that_fails_in_the_shadow_is_rejected(client, project, api):
    with provider(api) as paid:
        paid.reply = [delta()]
        go_live(project, "paid", Status.SHADOW, shadow_requests=100)
        assert {text(ask(client)) for _ in range(6)} == {"fruit"}
        wait_for(lambda: api.post("/releases/1/check").json()["status"] == "rejected", 30)


def test_a_holdback_keeps_a_few_on_the_old_champion_and_a_rollback_moves_everyone(
    client, project, api
):
    go_live(project, status=Status.PROMOTED, holdback_percent=25)
    replies = [text(ask(client, user=f"u{n}")) for n in range(60)]
    assert 0 < replies.count("fruit") < replies.count("animal")
    release = api.post("/releases/1/rollback").json()
    assert {text(ask(client, user=f"u{n}")) for n in range(10)} == {"fruit"}
    address = release["conversations"].removeprefix("/api/v1") + "&limit=100"
    # On a busy machine, the spool can lag by more than a request waits for it.
    wait_for(lambda: not spool.waiting(), 120)
    assert len(api.get(address).json()["items"]) == replies.count("animal")


def test_a_replica_in_an_earlier_releases_routing_file_is_read():
    stored = {
        "url": "http://127.0.0.1:8001/v1",
        "key_variable": "",
        "sealed_key": "token",
        "adapter_folder": "/adapters",
        "built_in": False,
        "guarded": False,
    }
    target = Target.model_validate(stored)
    assert (target.encrypted_key, target.guard_addresses) == ("token", False)
    assert target.model_dump() == stored
