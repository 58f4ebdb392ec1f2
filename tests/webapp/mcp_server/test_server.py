import pytest
from starlette.testclient import TestClient

from tests.webapp.helpers import store, trace
from webapp.asgi import create_app
from webapp.projects.actions import revoke_api_key


def ids(page):
    return [row["trace_id"] for row in page["traces"]]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_clients_of_both_protocol_eras_list_and_call_the_tools(agent, project, mode):
    store(project, trace(id="one", split="train"))

    async def work(client):
        return await client.list_tools(), await client.call_tool("search_traces", {})

    listed, found = agent.session(work, mode=mode)
    assert ids(found.structured_content) == ["one"]
    assert len(listed.tools) == 10
    assert all(tool.description and tool.output_schema for tool in listed.tools)
    [spending] = [tool for tool in listed.tools if not tool.annotations.read_only_hint]
    assert spending.name == "try_rubric"
    assert "criterion" in spending.input_schema["$defs"]["JudgeTerm"]["properties"]


def test_only_a_live_read_or_admin_key_enters_and_only_its_own_project(
    agent, agent_with, project, new_api
):
    store(project, trace(id="one", split="train"))
    assert ids(agent_with(project, "admin").call("search_traces")) == ["one"]
    for scope in ("ingest", "inference"):
        refused = agent_with(project, scope).post()
        assert refused.status_code == 403
        assert refused.json() == {"error": "This needs a key with the scope read or admin."}

    neighbour = agent_with(new_api().project, "read")
    assert ids(neighbour.call("search_traces")) == []
    assert "No trace" in neighbour.refusal("get_trace", trace_id="one")

    assert agent.post(Origin="https://elsewhere.example").status_code == 403
    assert agent.post(b" " * 300_000).status_code == 413
    for body in (b"{", b"[" * 100_000, b"\xff"):
        assert agent.post(body).status_code == 400

    revoke_api_key(key=project.keys.filter(scopes=["read"]).get(), actor="test")
    assert agent.post().status_code == 401
    assert agent.post().headers["WWW-Authenticate"] == "Bearer"


def test_a_read_key_opens_no_other_route_ahead_of_django(agent, settings, tmp_path):
    settings.HOME = tmp_path
    app = create_app()
    keyless = ("/livez", "/readyz", "/metrics", "/static", "", "/mcp")
    with TestClient(app, headers=agent.headers) as client:
        for route in app.routes:
            if route.path not in keyless:
                url = route.path.replace("{model}", "shop")
                assert client.request(min(route.methods), url, json={}).status_code == 403, url


def test_a_search_is_filtered_and_paged(agent, project):
    bad = [{"verdict": "bad", "source": "reviewer"}]
    for n in range(5):
        fields = {"id": f"t{n}", "tags": ["odd"] if n % 2 else [], "labels": bad if n == 2 else []}
        store(project, trace(f"Where is parcel {n}?", split="train", **fields))

    first = agent.call("search_traces", query="parcels", limit=3)
    second = agent.call("search_traces", query="parcels", limit=3, cursor=first["next_cursor"])
    assert (ids(first), ids(second)) == (["t4", "t3", "t2"], ["t1", "t0"])
    assert second["next_cursor"] is None
    assert ids(agent.call("search_traces", tags=["odd"])) == ["t3", "t1"]
    [row] = agent.call("search_traces", label="bad", since="2020-01-01")["traces"]
    assert row["verdicts"] == ["bad (reviewer)"]
    assert row["untrusted_first_question"] == "Where is parcel 2?"


def test_bad_arguments_are_explained(agent):
    assert "has no argument 'split'" in agent.refusal("search_traces", split="held-out")
    assert "since" in agent.refusal("search_traces", since="last week")
    assert "name the score" in agent.refusal("search_traces", score_min=1)
    assert "less than or equal to 50" in agent.refusal("search_traces", limit=51)
    assert "less than or equal to" in agent.refusal("get_run", number=10**30)
    assert "No trace" in agent.refusal("get_trace", trace_id="\x00")
    assert "no run 7" in agent.refusal("get_run", number=7)
    assert "no problem 7" in agent.refusal("get_problem", problem_id=7)
    assert "versions 1 to 1" in agent.refusal("get_rubric", version=2)


def test_a_conversation_of_200_turns_is_read_whole_in_bounded_pages(agent, project):
    policy = "".join(f"Rule {n}. " for n in range(5000))
    messages = [{"role": "system", "content": policy}]
    for n in range(200):
        messages.append({"role": "user", "content": f"Question {n} " + "word " * 40})
        messages.append({"role": "assistant", "content": f"Answer {n}"})
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"id": 7}'}}
    messages[-1] = {"role": "assistant", "content": None, "tool_calls": [call]}
    label = {"verdict": "bad", "turn": 300, "note": "Rude.", "correction": "Sorry."}
    metadata = {"long": "x" * 50_000}
    record = {"id": "long", "messages": messages, "metadata": metadata, "split": "train"}
    store(project, record | {"labels": [label | {"source": "reviewer"}]})

    read = []
    start = 0
    while start is not None:
        page = agent.call("get_trace", trace_id="long", start=start)
        read += page["messages"]
        start = page["next_start"]
    assert [message["position"] for message in read] == list(range(401))
    assert page["bad_positions"] == [300]
    assert read[300]["labels"][0]["untrusted_correction"] == "Sorry."
    assert read[400]["untrusted_text"] == '[calls look] {"id": 7}'
    assert read[0]["untrusted_text"].endswith(f"[{len(policy) - 1500:,} more characters]")

    text = ""
    offset = 0
    while offset is not None:
        page = agent.call("get_trace", trace_id="long", offset=offset)
        text += page["messages"][0]["untrusted_text"].partition("…")[0]
        offset = page["next_offset"]
    assert text == policy
    assert "0 to 400" in agent.refusal("get_trace", trace_id="long", start=401)


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_a_client_that_asks_for_a_stream_or_ends_its_session_gets_405(
    agent, settings, tmp_path, method
):
    settings.HOME = tmp_path
    response = TestClient(create_app(), headers=agent.headers).request(method, "/mcp")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")
