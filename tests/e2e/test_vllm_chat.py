"""Our prompts and replies against those of a real vLLM, which serves a tiny thinking model."""

from dataclasses import replace

import httpx
import openai
import pytest

from learning.environments.tool_schemas import inferred_tools
from learning.models.chat import ChatRenderer
from learning.preflight.findings import Level
from learning.preflight.run_preflight import preflight_for
from learning.types import Prompt, Reference, Reply, RequestSettings, Task
from learning.types.tool_calls import ToolCall
from tests import templates, tiny
from tests.e2e.processes import vllm
from tests.support import wait_for
from tests.webapp.helpers import trace

# These share one server, so one process runs them all.
pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("vllm-chat")]

QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Pay 7, é."}]
PAY = ToolCall("pay", {"sum": 7, "id": "é7"})
SCHEMA = {
    "required": ["sum"],
    "properties": {"sum": {"type": "integer"}, "id": {"description": "Its id.", "type": "string"}},
    "type": "object",
}
STRICT_TOOLS = [
    {
        "function": {"strict": True, "parameters": SCHEMA, "description": "Pays.", "name": "pay"},
        "type": "function",
    }
]
TOOL_LOOP = [
    *QUESTION,
    {
        "role": "assistant",
        "content": None,
        "reasoning": "It is due.",
        "tool_calls": [PAY.as_openai_call("call_1")],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": '{"paid": true}'},
]
PARTS = [{"type": "text", "text": "One. "}, {"type": "text", "text": "Two."}]
CUT_OFF_CALL = {
    "role": "assistant",
    "tool_calls": [ToolCall("pay", '{"sum').as_openai_call("call_1")],
}
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}
REQUESTS = {
    "plain": {"messages": QUESTION},
    "inferred tools": {"messages": QUESTION, "tools": inferred_tools([PAY])},
    "strict tools in another key order": {"messages": QUESTION, "tools": STRICT_TOOLS},
    "thinking off": {"messages": QUESTION} | THINKING_OFF,
    "reasoning in a tool loop": {
        "messages": TOOL_LOOP,
        "tools": STRICT_TOOLS,
        "chat_template_kwargs": {"enable_thinking": True},
    },
    "text parts and a developer": {
        "messages": [{"role": "developer", "content": "Hi."}, {"role": "user", "content": PARTS}]
    },
    "arguments that were cut off": {"messages": [*QUESTION, CUT_OFF_CALL, TOOL_LOOP[-1]]},
}


@pytest.fixture(scope="module")
def thinking_server(tmp_path_factory):
    """vLLM with a tiny random Qwen3, its real template and its parsers. It takes adapters."""
    folder = tmp_path_factory.mktemp("thinking-server")
    model = templates.save_model(folder / "model", "qwen3")
    flags = ["--reasoning-parser", "qwen3", "--enable-auto-tool-choice"]
    flags += ["--tool-call-parser", "hermes", "--trust-request-chat-template"]
    with vllm(model, folder, flags) as server:
        yield server


def post(server, route, request):
    url = server.url.removesuffix("/v1") + route
    response = httpx.post(url, json={"model": server.model} | request, timeout=120)
    assert response.status_code == 200, response.text
    return response.json()


def our_prompt(chat, request):
    return chat.prompt(request["messages"], request.get("tools", ()), RequestSettings.of(request))


@pytest.mark.parametrize("name", REQUESTS)
def test_our_prompt_ids_equal_those_of_tokenize(thinking_server, name):
    served = post(thinking_server, "/tokenize", REQUESTS[name])["tokens"]
    assert our_prompt(templates.chat_for("qwen3"), REQUESTS[name]) == tuple(served)


# vLLM renders gpt-oss with the Harmony library, and never with its template.
@pytest.mark.parametrize("family", sorted({*templates.REAL_FAMILIES} - {"gptoss", "qwen3"}))
def test_every_other_template_is_given_what_vllm_gives_it(thinking_server, family):
    tokenizer = templates.tokenizer_for("qwen3")
    tokenizer.chat_template = templates.template_of(family)
    chat = ChatRenderer(tokenizer, frozenset())
    template = {"chat_template": chat.tool_template or tokenizer.chat_template}
    for name, request in REQUESTS.items():
        served = post(thinking_server, "/tokenize", request | template)["tokens"]
        settings = RequestSettings.of(request)
        ours = chat.template.render(request["messages"], request.get("tools", ()), settings)
        assert ours == tokenizer.decode(served), name


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"reasoning_effort": "none"},
        {"tools": STRICT_TOOLS, "tool_choice": "none"} | THINKING_OFF,
        {"stop": ["e"], "max_tokens": 30} | THINKING_OFF,
    ],
)
def test_a_chat_completion_has_our_prompt_and_is_read_as_we_read_it(thinking_server, fields):
    request = {"messages": QUESTION, "max_tokens": 4, "seed": 0, "return_token_ids": True} | fields
    completion = post(thinking_server, "/v1/chat/completions", request)
    chat = templates.chat_for("qwen3")
    prompt = our_prompt(chat, request)
    assert prompt == tuple(completion["prompt_token_ids"])

    [choice] = completion["choices"]
    served = Reply.of(choice["message"])
    settings = RequestSettings.of(request)
    reply = chat.parse(prompt, tuple(choice["token_ids"]), request.get("tools", ()), settings)
    assert reply == Reply(served.content, served.calls, served.reasoning.strip())


def test_the_preflight_fails_the_parser_and_the_template_of_another_family(
    thinking_server, tmp_path
):
    task = Task("one", Prompt.of(QUESTION, STRICT_TOOLS), Reference.of("Paid."))
    preflight = preflight_for(tiny.trainer(thinking_server.model, [task]))
    # Qwen3.5 has the same tokens, and writes its tools and calls in another way.
    policy = replace(preflight.policy, chat=templates.chat_for("qwen3_5_think"))
    pool = tiny.server(thinking_server.url, tmp_path)

    def problems(**changes):
        [findings] = replace(preflight, policy=policy, **changes).run(pool)
        return [finding.text for finding in findings if finding.level != Level.PASSED]

    assert problems() == ["Its tool parser does not read this model's calls."]
    [problem] = problems(needs_tools=False)
    assert problem.startswith("Its prompt differs from the trainer's at token")


def test_a_thinking_model_trained_on_corrections_answers_in_content(thinking_server, installation):
    """With thinking off by default, and then with it on, which teaches an empty think block."""
    installation.up("--no-inference")
    served = ["--base-model", thinking_server.model, "--upstream", thinking_server.url]
    app = installation.project("shop", *served)
    label = {"verdict": "bad", "correction": "apple", "source": "reviewer"}
    traces = [trace(text, "?", labels=[label], split="train") for text, _ in tiny.questions(16)]
    app.post("/api/v1/traces", json=traces).raise_for_status()

    def trained(number, **config):
        config |= {"steps": 0, "warm_start_epochs": 16, "warm_start_rate": 1e-2}
        app.post("/api/v1/runs", json={"config": config, "gate": False}).raise_for_status()
        route = f"/api/v1/runs/{number}"
        wait_for(lambda: app.get(route).json()["state"] not in ("queued", "running"), 300)
        return app.get(route).json()

    asked = {"model": "shop", "messages": tiny.messages("a pear now"), "temperature": 0}
    for run, thinking in ((trained(1), False), (trained(2, thinking=True), True)):
        assert (run["error"], run["config"]["thinking"]) == ("", thinking)
        reply = app.post(
            "/v1/chat/completions",
            json=asked | {"max_tokens": 16},
            headers={"X-Tracewheel-Candidate": run["candidate"]},
        )
        assert reply.json()["choices"][0]["message"]["content"].strip() == "apple"
    check_the_translated_apis(app, thinking_server, run["candidate"])


def check_the_translated_apis(app, server, trained_candidate):
    """An adapter answers both, and vLLM's prompt for each is the one that its trace trains on."""
    anthropic = pytest.importorskip("anthropic")
    address = str(app.base_url).rstrip("/")
    key = app.headers["Authorization"].removeprefix("Bearer ")
    responses = openai.OpenAI(base_url=f"{address}/v1", api_key=key).responses
    messages = anthropic.Anthropic(base_url=address, api_key=key).messages

    system, question = tiny.messages("a pear now")
    pinned = {"X-Tracewheel-Candidate": trained_candidate}
    greedy = {"model": "shop", "extra_body": {"temperature": 0}, "extra_headers": pinned}
    with responses.stream(input=[system, question], max_output_tokens=16, **greedy) as stream:
        assert stream.get_final_response().output_text.strip() == "apple"
    with messages.stream(
        system=system["content"], messages=[question], max_tokens=16, **greedy
    ) as stream:
        assert stream.get_final_text().strip() == "apple"

    response = responses.create(
        model="shop",
        instructions="Be brief.",
        input=[
            QUESTION[1],
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "It is due."}]},
            {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": '{"sum": 7}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Paid."},
        ],
        tools=[{"type": "function", "name": "pay", "parameters": SCHEMA, "strict": False}],
        reasoning={"effort": "low"},
        max_output_tokens=4,
    )
    earlier_reply = [
        {"type": "thinking", "thinking": "It is late.", "signature": "s"},
        {"type": "tool_use", "id": "c2", "name": "pay", "input": PAY.arguments},
    ]
    result = {"type": "tool_result", "tool_use_id": "c2", "content": PARTS, "is_error": True}
    message = messages.create(
        model="shop",
        system=PARTS,
        messages=[
            QUESTION[1],
            {"role": "assistant", "content": earlier_reply},
            {"role": "user", "content": [result]},
        ],
        tools=[{"name": "pay", "description": "Pays.", "input_schema": SCHEMA}],
        thinking={"type": "disabled"},
        max_tokens=4,
    )

    for reply in (response, message):
        stored = app.get(f"/api/v1/traces/{reply.id}").json()
        request = {"messages": stored["messages"][:-1], "tools": stored["tools"]}
        request |= stored["calls"][0]["request_settings"]
        prompt = our_prompt(templates.chat_for("qwen3"), request)
        assert len(prompt) == stored["calls"][0]["usage"]["prompt_tokens"] > 0
        # /tokenize would not do here, since only the chat route reads `reasoning_content`.
        completion = post(server, "/v1/chat/completions", request | {"return_token_ids": True})
        assert prompt == tuple(completion["prompt_token_ids"])
