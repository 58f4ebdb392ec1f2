import json
from dataclasses import replace

import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import (
    BlobResourceContents,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)
from starlette.responses import PlainTextResponse

from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE
from learning.clients.inference import InferenceError
from learning.environments.environment import Environment, recorded_agent
from learning.environments.episode import Episode
from learning.environments.served_agent import served_agent
from learning.environments.settings import EpisodeSettings, ToolSetting
from learning.environments.tool_schemas import inferred_tools
from learning.rewards.grader import Grader
from learning.rewards.judge_client import Judge
from learning.rewards.tool_call_check import tool_call_error
from learning.types import Answer, Reply, RequestSettings, text_of
from learning.types.tool_calls import ToolCall
from tests import tiny
from tests.stand_in import stand_in
from tests.support import serving
from tests.tiny import EXACT
from tests.tiny_agent import DROP, LOOK, calling, conversation, scripted, task

OTHER_BOX = ToolCall("look", {"box": 2})
READS = {"look": ToolSetting(read_only=True)}
OWN = task(conversation(0, "fruit"))


def run_episode(environment, *script, on=OWN, count=1):
    environment.run_episodes(scripted(*script), episodes := [Episode(on) for _ in range(count)])
    return episodes if count > 1 else episodes[0]


def heard(episode):
    return [text_of(message) for message in episode.added if message["role"] != "assistant"]


def recording(*steps):
    return task(
        [*tiny.messages("other"), *(message for step in steps for message in calling(*step))],
        name="o",
    )


def test_only_a_read_only_tool_borrows_and_only_from_before_any_write():
    recorded_tasks = [recording((OTHER_BOX, "pear"), (DROP, "dropped"), (OTHER_BOX, "empty"))]
    assert heard(
        run_episode(Environment(tools=READS, recorded_tasks=recorded_tasks), OTHER_BOX)
    ) == ["pear"]
    unmarked = run_episode(Environment(recorded_tasks=recorded_tasks), OTHER_BOX)
    assert (heard(unmarked), unmarked.ending, unmarked.failure) == ([], "unrecorded", None)


def test_nothing_is_borrowed_that_the_episodes_own_write_may_have_changed():
    environment = Environment(
        tools=READS, recorded_tasks=[recording((LOOK, "pear"), (OTHER_BOX, "dog"))]
    )
    own = task([*tiny.messages("drop it"), *calling(DROP, "dropped"), OWN.prompt.continuation[-1]])
    episode = run_episode(environment, DROP, OTHER_BOX, LOOK, on=own)
    assert (heard(episode), episode.failure.unrecorded) == (["dropped", "dog"], True)


def test_an_unrecorded_write_ends_the_episode_and_an_unrecorded_read_drops_it():
    environment = Environment(tools=READS, recorded_tasks=[recording((DROP, "dropped"))])
    wrote = run_episode(environment, LOOK, DROP).trajectory
    assert (wrote.ending, wrote.writes, wrote.reply) == ("unrecorded", (DROP.key,), "")
    assert run_episode(environment, OTHER_BOX).failure.unrecorded


def test_a_read_gives_the_state_that_the_episode_has_reached():
    own = recording(
        (LOOK, "pear"), (DROP, "dropped"), (LOOK, "empty"), (OTHER_BOX, "dog"), (LOOK, "empty")
    )
    episode = run_episode(Environment(tools=READS), LOOK, [LOOK, DROP, LOOK], DROP, on=own)
    assert (heard(episode), episode.ending) == (["pear", "pear", "dropped", "empty"], "unrecorded")
    assert run_episode(Environment(tools=READS), OTHER_BOX, on=own).failure


def test_a_malformed_call_gets_an_error_and_the_episode_goes_on():
    wrong = [
        ToolCall("open", {}),
        ToolCall("look", '{"bo'),
        ToolCall("look", {"box": "one"}),
        "<call>",
    ]
    episode = run_episode(Environment(), *wrong, LOOK, "fruit")
    assert [result.startswith("Error: ") for result in heard(episode)] == [True] * 4 + [False]
    assert (episode.trajectory.malformed, episode.trajectory.reply) == (4, "fruit")


def test_an_episode_stops_at_its_limit():
    episode = run_episode(Environment(EpisodeSettings(max_turns=2), READS), *[LOOK] * 5)
    assert (episode.trajectory.turns, episode.ending) == (2, "limit")


def test_a_simulated_user_cannot_talk_for_ever():
    with stand_in(lambda data: "And then?") as llm:
        settings = EpisodeSettings(user="simulated", max_turns=3)
        episode = run_episode(Environment(settings, llm=Judge(llm.url, "m")))
    assert (episode.trajectory.turns, episode.ending) == (3, "limit")


def test_an_inferred_schema_describes_the_calls_and_refuses_none():
    [tool] = tools = inferred_tools(
        [ToolCall("pay", {"id": "a", "sum": 1}), ToolCall("pay", {"id": "b"})]
    )
    schema = tool["function"]["parameters"]
    assert (schema["required"], schema["properties"]["sum"]) == (["id"], {"type": "integer"})
    assert tool_call_error(ToolCall("pay", {"sum": 1.5}), tools) == ""


@pytest.fixture
def endpoint():
    with stand_in(lambda data: PlainTextResponse(f"{data['tool']} done")) as server:
        yield server


@pytest.mark.parametrize("protocol", ["http", "mcp"])
def test_a_tool_that_is_not_marked_safe_is_never_called(endpoint, protocol):
    safe = ToolSetting("live", True, True, endpoint.url, protocol)
    unmarked = {"look": replace(safe, safe=False)}
    taken_back = Environment(tools={"look": safe}, current_tools=lambda: unmarked)
    for environment in (Environment(tools=unmarked), taken_back):
        assert "safe" in run_episode(environment, LOOK).failure.reason
    for environment in (
        Environment(tools={"drop": safe}),
        Environment(tools={"look": replace(safe, mode="replay")}),
    ):
        assert run_episode(environment, LOOK).ending == "finished"
    assert endpoint.requests == []


def test_live_episodes_share_reads_until_they_write_under_their_own_ids(endpoint):
    live = ToolSetting("live", safe=True, url=endpoint.url, api_key="sk-tool")
    environment = Environment(tools={"drop": live, "look": replace(live, read_only=True)})
    episodes = run_episode(
        environment, LOOK, DROP, LOOK, count=3, on=task(conversation(0), start=4)
    )
    assert heard(episodes[2]) == ["look done", "drop done", "look done"]
    first, *later = (request.data for request in endpoint.requests)
    assert sorted(request["episode_id"] for request in later) == sorted(
        2 * [episode.id for episode in episodes]
    )
    assert first["calls_before"] == [{"tool": "look", "arguments": {"box": 1}}]
    assert endpoint.requests[0].headers["Authorization"] == "Bearer sk-tool"


def test_an_endpoints_failure_is_not_the_policys_but_its_refusal_is(endpoint):
    environment = Environment(tools={"look": ToolSetting("live", True, True, endpoint.url)})
    endpoint.answer = lambda data: PlainTextResponse("No such box.", 422)
    assert heard(run_episode(environment, LOOK)) == ["No such box."]
    endpoint.answer = lambda data: PlainTextResponse("Busy.", 503)
    assert run_episode(environment, LOOK).failure.retryable


def test_an_mcp_server_keeps_episodes_apart_and_is_guarded(monkeypatch):
    server = MCPServer("boxes")
    dropped = []

    @server.tool()
    def drop(box: int, context: Context) -> str:
        dropped.append(episode := context.request_context.meta["tracewheel/episode_id"])
        return f"box {box}, time {dropped.count(episode)}"

    with serving(server.streamable_http_app()) as url:
        tools = {"drop": ToolSetting("live", safe=True, url=f"{url}/mcp", protocol="mcp")}
        episodes = run_episode(Environment(tools=tools), DROP, DROP, count=2)
        assert [*map(heard, episodes)] == [["box 1, time 1", "box 1, time 2"]] * 2
        monkeypatch.setenv("TRACEWHEEL_ALLOWED_NETWORKS", "")
        assert run_episode(Environment(tools=tools), DROP).failure.reason == PRIVATE_ADDRESS_MESSAGE
    monkeypatch.undo()
    assert run_episode(Environment(tools=tools), DROP).failure.retryable
    assert len(dropped) == 4


def test_an_mcp_result_keeps_the_text_of_its_embedded_resources():
    server = MCPServer("boxes")
    resources = [
        TextResourceContents(uri="box://1", text="One pear."),
        BlobResourceContents(uri="box://2", mime_type="application/json", blob="WzFd"),
        BlobResourceContents(uri="box://3", mime_type="application/pdf", blob="WzFd"),
    ]

    @server.tool(structured_output=False)
    def drop(box: int):
        return [
            TextContent(text="Dropped."),
            *(EmbeddedResource(resource=resource) for resource in resources),
            ResourceLink(name="receipt", uri="box://4"),
            ImageContent(data="AA==", mime_type="image/png"),
        ]

    with serving(server.streamable_http_app()) as url:
        tools = {"drop": ToolSetting("live", safe=True, url=f"{url}/mcp", protocol="mcp")}
        [result] = heard(run_episode(Environment(tools=tools), DROP))
    assert result.splitlines() == [
        "Dropped.",
        "One pear.",
        "[1]",
        "[resource not shown: box://3]",
        "[link to receipt: box://4]",
        "[image not shown]",
    ]


def test_a_providers_own_fields_go_back_to_it_in_a_tool_loop():
    signed = LOOK.as_openai_call("fc-1") | {"extra_content": {"google": {"thought_signature": "s"}}}
    details = [{"type": "reasoning.encrypted", "id": "fc-1", "data": "x"}]
    first = {"content": None, "tool_calls": [signed], "reasoning_details": details, "audio": None}
    replies = iter([first, {"content": "Done."}])
    sent = []

    def chat(requests):
        sent.append(requests[0]["messages"])
        return [{"choices": [{"message": {"role": "assistant"} | next(replies)}]}]

    Environment().run_episodes(served_agent(chat, lambda prompt: {}, {}), [Episode(OWN)])
    *_, turn, result = sent[1]
    assert turn == {
        "role": "assistant",
        "content": "",
        "tool_calls": [signed],
        "reasoning_details": details,
    }
    assert result["tool_call_id"] == "fc-1"


def test_the_simulation_gets_the_schema_similar_calls_and_the_episode():
    with stand_in(lambda data: "horse") as llm:
        environment = Environment(
            tools={"look": ToolSetting("simulated")},
            recorded_tasks=[recording((ToolCall("look", {"box": 3}), "pear"))],
            llm=Judge(llm.url, "m"),
        )
        episode = run_episode(environment, LOOK, OTHER_BOX)
    assert heard(episode) == [OWN.prompt.continuation[1]["content"], "horse"]
    [asked] = (request.data for request in llm.requests)
    assert asked["tool"]["parameters"]["required"] == ["box"]
    assert asked["examples"] == [{"arguments": {"box": 3}, "result": "pear"}]
    assert len(asked["conversation"]) == 4


def test_the_user_is_simulated_once_the_agent_leaves_the_recording():
    later = [{"role": "user", "content": "My id is 7."}, {"role": "assistant", "content": "Bye."}]
    own = task([*conversation(0), *later])
    with stand_in(lambda data: "[done]" if len(data["conversation"]) > 2 else "It is 7.") as llm:
        environment = Environment(EpisodeSettings(user="simulated"), llm=Judge(llm.url, "m"))
        episode = run_episode(environment, LOOK, "Who are you?", "Bye.", on=own)
    assert (heard(episode)[1:], episode.trajectory.reply) == (["It is 7."], "Bye.")
    assert llm.requests[0].data["real_messages"][-1] == "My id is 7."
    assert heard(episode)[0] not in json.dumps(llm.requests[0].data)
    environment.run_episodes(recorded_agent, [again := Episode(own)])
    assert (again.added, again.ending) == (own.prompt.continuation, "finished")


def test_a_corrected_call_is_scored_though_replay_cannot_answer_it():
    def score(*script, **labels):
        own = task(conversation(0), reference="Done.", **labels)
        episode = run_episode(Environment(tools=READS), *script, on=own)
        return (
            Grader(EXACT).score(EXACT.terms[0], [Answer(own, Reply(), episode.trajectory)])[0].value
        )

    right = ToolCall("drop", {"box": 2})
    assert score(OTHER_BOX, wanted_calls=(OTHER_BOX.key,)) == 1
    labels = {"wanted_calls": (right.key,), "unwanted_calls": (DROP.key,)}
    assert [score(action, **labels) for action in (right, DROP, [right, DROP])] == [1, 0, 0]


@pytest.mark.parametrize(("said", "ending"), [("The context is full.", "limit"), ("No.", None)])
def test_a_providers_refusal_is_no_bad_episode(said, ending):
    first = {"choices": [{"message": calling(LOOK, "")[0]}]}
    replies = iter([first, InferenceError(said, 400)])
    errors = {}
    agent = served_agent(lambda asked: [next(replies)], lambda prompt: {}, errors)
    Environment().run_episodes(agent, [episode := Episode(OWN)])
    assert (episode.ending, bool(errors)) == (ending, ending is None)


def test_a_forced_call_is_asked_for_in_the_first_turn_alone():
    forced = replace(OWN.prompt, settings=RequestSettings(tool_choice="required"))
    replies = iter([calling(LOOK, "")[0], {"role": "assistant", "content": "Done."}])
    choices = []

    def chat(requests):
        choices.append(requests[0].get("tool_choice"))
        return [{"choices": [{"message": next(replies)}]}]

    agent = served_agent(chat, lambda prompt: prompt.settings.as_request(), {})
    Environment().run_episodes(agent, [Episode(replace(OWN, prompt=forced))])
    assert choices == ["required", None]
