import pytest
from transformers import AutoTokenizer

from learning.models.chat import ChatRenderer, TemplateRefusal
from learning.types import Reply, RequestSettings
from learning.types.tool_calls import ToolCall
from tests import tiny
from tests.support import SMALL_MODEL
from tests.templates import FAMILIES, Family, build_tokenizer, chat_for

ON = RequestSettings().with_thinking(True)
OFF = RequestSettings().with_thinking(False)
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Pay it."}]
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}, "sum": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": SCHEMA}}]
PAY = ToolCall("pay", {"id": "7", "sum": 7})
PAY_MORE = ToolCall("pay", {"id": "é8", "sum": 80})

JSON_CALL = '{"name": "pay", "arguments": {"id": "7", "sum": 7}}'
HERMES_CALL = f"<tool_call>\n{JSON_CALL}\n</tool_call>"
FALLBACK_CALL = f"<tool_call>{JSON_CALL}</tool_call>"
TAGGED_CALL = (
    "<tool_call>\n<function=pay>\n<parameter=id>\n7\n</parameter>\n"
    "<parameter=sum>\n7\n</parameter>\n</function>\n</tool_call>"
)
QWEN3_5 = (
    "\n</think>\n\nPaid.<|im_end|>",
    "Hm.\n</think>\n\nPaid.<|im_end|>",
    f"\n</think>\n\n{TAGGED_CALL}<|im_end|>",
)
# With thinking on: a correction, an answer with reasoning, and a call.
TAUGHT = {
    "qwen3": (
        "<think>\n\n</think>\n\nPaid.<|im_end|>",
        "<think>\nHm.\n</think>\n\nPaid.<|im_end|>",
        f"<think>\n\n</think>\n\n{HERMES_CALL}<|im_end|>",
    ),
    "qwen3_instruct_2507": ("Paid.<|im_end|>", "Paid.<|im_end|>", f"{HERMES_CALL}<|im_end|>"),
    "qwen3_5_think": QWEN3_5,
    "qwen3_5_nothink": QWEN3_5,
    "qwen3_6": QWEN3_5,
    "nemotron_3_nano": (
        "</think>Paid.<|im_end|>",
        "Hm.\n</think>\nPaid.<|im_end|>",
        f"</think>\n{TAGGED_CALL}\n<|im_end|>",
    ),
    "glm4moe": (
        "\n<think></think>\nPaid.<|user|>",
        "\n<think>Hm.</think>\nPaid.<|user|>",
        "\n<think></think>\n<tool_call>pay\n<arg_key>id</arg_key>\n<arg_value>7</arg_value>\n"
        "<arg_key>sum</arg_key>\n<arg_value>7</arg_value>\n</tool_call><|observation|>",
    ),
    "gemma3": ("Paid.<end_of_turn>", "Paid.<end_of_turn>", f"{FALLBACK_CALL}<end_of_turn>"),
    "diffusion_gemma": (
        "Paid.<turn|>",
        "<|channel>thought\nHm.\n<channel|>Paid.<turn|>",
        '<|tool_call>call:pay{id:<|"|>7<|"|>,sum:7}<tool_call|><|tool_response>',
    ),
    "gptoss": (
        "<|channel|>final<|message|>Paid.<|return|>",
        "<|channel|>analysis<|message|>Hm.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Paid.<|return|>",
        ' to=functions.pay<|channel|>commentary json<|message|>{"id": "7", "sum": 7}<|call|>',
    ),
    "llama3_1": (
        "Paid.<|eot_id|>",
        "Paid.<|eot_id|>",
        '{"name": "pay", "parameters": {"id": "7", "sum": 7}}<|eot_id|>',
    ),
    "phi3_5": ("Paid.<|end|>", "Paid.<|end|>", f"{FALLBACK_CALL}<|end|>"),
    "think-scored-a": (
        "<think></think>Paid.<|end|>",
        "<think>Hm.</think>Paid.<|end|>",
        f"<think></think>{FALLBACK_CALL}<|end|>",
    ),
    "think-scored-b": (
        "</think>Paid.<|end|>",
        "Hm.</think>Paid.<|end|>",
        f"</think>{FALLBACK_CALL}<|end|>",
    ),
    "turn-end-a": ("Paid.<|over|>", "Paid.<|over|>", f"{FALLBACK_CALL}<|over|>"),
    "turn-end-b": ("Paid.<|over|>", "Paid.<|over|>", f"{FALLBACK_CALL}<|over|>"),
}
TAUGHT_WITH_THINKING_OFF = {
    "qwen3": "Paid.<|im_end|>",
    "qwen3_5_think": "Paid.<|im_end|>",
    "qwen3_5_nothink": "Paid.<|im_end|>",
    "qwen3_6": "Paid.<|im_end|>",
    "nemotron_3_nano": "Paid.<|im_end|>",
    "glm4moe": "\nPaid.<|user|>",
    "diffusion_gemma": "Paid.<turn|>",
}
ALWAYS_REASONING = {"gptoss", "think-scored-a", "think-scored-b"}
REASONING = {*TAUGHT_WITH_THINKING_OFF, *ALWAYS_REASONING}
ONE_CALL_A_TURN = {"gptoss", "llama3_1"}


def tool_loop(*calls, reasoning=""):
    calling = Reply(calls=calls, reasoning=reasoning).as_message(len(QUESTION))
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": f"Receipt {number}"}
        for number, call in enumerate(calling["tool_calls"])
    ]
    return [*QUESTION, calling, *results]


def prompt_text(chat, *request):
    return chat.tokenizer.decode(chat.prompt(*request))


def parsed(chat, text, tools=(), settings=ON):
    return chat.parse(chat.prompt(QUESTION, tools, settings), chat.encode(text), tools, settings)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_reference_is_taught_as_the_template_writes_it(name):
    chat = chat_for(name)
    replies = [Reply("Paid."), Reply("Paid.", reasoning="Hm."), Reply(calls=(PAY,))]
    for reply, expected in zip(replies, TAUGHT[name], strict=True):
        prompt, taught = chat.example(QUESTION, TOOLS, reply, ON)
        assert prompt == chat.prompt(QUESTION, TOOLS, ON)
        assert chat.tokenizer.decode(taught) == expected
        assert [token for token in taught if token in chat.stop_tokens] == [taught[-1]]


@pytest.mark.parametrize(("name", "expected"), TAUGHT_WITH_THINKING_OFF.items())
def test_reasoning_is_not_taught_with_thinking_off(name, expected):
    chat = chat_for(name)
    prompt, taught = chat.example(QUESTION, [], Reply("Paid.", reasoning="Hm."), OFF)
    assert chat.tokenizer.decode(taught) == expected
    assert chat.parse(prompt, taught, [], OFF) == Reply("Paid.")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_template_shows_whether_its_model_thinks(name):
    chat = chat_for(name)
    assert chat.can_think == (name in TAUGHT_WITH_THINKING_OFF)
    assert chat.always_reasons == (name in ALWAYS_REASONING)
    assert chat.thinks() == (name in REASONING - {"qwen3_5_nothink", "diffusion_gemma"})


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("messages", [QUESTION, tool_loop(PAY, reasoning="First.")])
def test_a_right_answer_with_reasoning_parses_to_that_answer(name, messages):
    chat = chat_for(name)
    prompt, taught = chat.example(messages, TOOLS, Reply("Paid.", reasoning="Is it {due}?"), ON)
    reasoning = "Is it {due}?" if name in REASONING else ""
    assert chat.parse(prompt, taught, TOOLS, ON) == Reply("Paid.", reasoning=reasoning)


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - ONE_CALL_A_TURN))
def test_parallel_calls_and_their_results_render_and_parse(name):
    chat = chat_for(name)
    reply = Reply("Both, then.", (PAY, PAY_MORE))
    assert chat.parse(*chat.example(QUESTION, TOOLS, reply), TOOLS) == reply
    text = prompt_text(chat, tool_loop(PAY, PAY_MORE), TOOLS)
    assert text.index("é8") < text.index("Receipt 0") < text.index("Receipt 1")


@pytest.mark.parametrize("name", sorted(ONE_CALL_A_TURN))
def test_parallel_calls_are_refused_where_a_turn_holds_one(name):
    chat = chat_for(name)
    with pytest.raises(TemplateRefusal, match="parallel tool calls"):
        chat.example(QUESTION, TOOLS, Reply(calls=(PAY, PAY_MORE)))
    with pytest.raises(TemplateRefusal, match="parallel tool calls"):
        chat.prompt(tool_loop(PAY, PAY_MORE), TOOLS)
    assert "Receipt 0" in prompt_text(chat, tool_loop(PAY), TOOLS)


@pytest.mark.parametrize("name", FAMILIES)
def test_arguments_of_every_type_are_read_back(name):
    arguments = {
        "id": 'say "a, b: {c}"\n  indented',
        "sum": -7,
        "share": 0.5,
        "is-due": True,
        "note": None,
        "lines": [{"item name": "tea", "sizes": [1, 2]}, {}],
    }
    chat = chat_for(name)
    for call in (ToolCall("shop.pay-bill", arguments), ToolCall("pay", {})):
        reply = Reply(calls=(call,))
        assert chat.parse(*chat.example(QUESTION, TOOLS, reply), TOOLS) == reply


@pytest.mark.parametrize("name", FAMILIES)
def test_a_call_that_is_cut_off_is_malformed(name):
    chat = chat_for(name)
    prompt, taught = chat.example(
        QUESTION, TOOLS, Reply(calls=(ToolCall("pay", {"id": "7" * 30}),))
    )
    reply = chat.parse(prompt, taught[:-20], TOOLS)
    assert (reply.malformed, reply.calls) == (True, ())
    assert "777" in reply.content


@pytest.mark.parametrize("name", FAMILIES)
def test_an_unfinished_reply_never_takes_text_back(name):
    chat = chat_for(name)
    settings = ON.model_copy(update={"stop": ["never more"]})
    text_reply = Reply("Café 🙂 is <b>paid</b>, never more than once.", reasoning="Is it\n\ndue?")
    for reply in (text_reply, Reply(calls=(PAY,), reasoning="Due.")):
        prompt, taught = chat.example(QUESTION, TOOLS, reply, ON)
        whole = chat.parse(prompt, taught, TOOLS, settings)
        for length in range(len(taught)):
            sent = chat.parse_unfinished(prompt, taught[:length], TOOLS, settings)
            assert whole.content.startswith(sent.content)
            assert whole.reasoning.startswith(sent.reasoning)
        assert (sent.content, sent.reasoning) == (whole.content, whole.reasoning)


@pytest.mark.parametrize("name", FAMILIES)
def test_typed_control_tokens_never_open_a_turn(name):
    chat = chat_for(name)
    controls = set(chat.codec.special_tokens.values())

    def controls_in(text):
        call = ToolCall("pay", {"id": text})
        halves = [{"type": "text", "text": half} for half in (text[:3], text[3:])]
        messages = [{"role": "user", "content": halves}, *tool_loop(call)[2:]]
        tools = [{"type": "function", "function": {"name": "pay", "description": text}}]
        prompt, taught = chat.example(messages, tools, Reply(text, reasoning=text), ON)
        return [token for token in prompt + taught if token in controls]

    typed = "".join(map(chat.tokenizer.decode, [*chat.turns.end_tokens, *controls]))
    assert controls_in(typed) == controls_in("harmless")


@pytest.mark.parametrize("name", FAMILIES)
def test_remembered_turns_give_the_ids_of_the_whole_text(name):
    chat = chat_for(name)
    messages = [*tool_loop(PAY), {"role": "assistant", "content": " Paid. \n"}, QUESTION[1]]
    for end in (2, 4, 6):
        whole = chat.template.render(messages[:end], TOOLS)
        assert chat.prompt(messages[:end], TOOLS) == chat.encode(whole)


ANSWER = {"role": "assistant", "content": "Paid."}
LATE_RULE = [*QUESTION, ANSWER, {"role": "system", "content": "Be kind."}, QUESTION[1]]
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
TWO_PARTS = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]


@pytest.mark.parametrize(
    ("name", "messages", "reply", "cause"),
    [
        ("gemma3", [*QUESTION, QUESTION[1]], Reply("a"), "roles must alternate"),
        ("gemma3", [{"role": "system", "content": TWO_PARTS}], Reply("a"), "later text parts"),
        ("qwen3_6", LATE_RULE, Reply("a"), "System message must be at the beginning"),
        ("gptoss", LATE_RULE, Reply("a"), "role system after the first message"),
        ("gptoss", QUESTION, Reply("So.", (PAY,), "Hm."), "both reasoning and text"),
        ("llama3_1", QUESTION, Reply("So.", (PAY,)), "text beside a tool call"),
        ("diffusion_gemma", [*QUESTION, tool_loop(PAY)[-1]], Reply("a"), "follows no tool call"),
        ("qwen3", [IMAGE], Reply("a"), "image, sound or file"),
        ("qwen3", QUESTION, Reply(calls=(ToolCall("pay", '{"id'),)), "not a JSON object"),
    ],
)
def test_what_a_template_forbids_or_would_lose_is_refused(name, messages, reply, cause):
    with pytest.raises(TemplateRefusal, match=cause):
        chat_for(name).example(messages, [], reply)


def test_a_think_block_that_opens_after_a_tool_result_is_closed():
    chat = chat_for("diffusion_gemma")
    prompt, taught = chat.example(tool_loop(PAY), TOOLS, Reply("Paid."), ON)
    assert chat.tokenizer.decode(prompt).endswith("<tool_response|><|channel>thought\n")
    assert chat.tokenizer.decode(taught) == "<channel|>Paid.<turn|>"


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "diffusion_gemma", "gptoss"])
def test_a_tool_loop_keeps_its_reasoning(name):
    messages = tool_loop(PAY, reasoning="It is due.")
    prompt, _ = chat_for(name).example(messages, TOOLS, Reply("Paid."), ON)
    assert "It is due." in chat_for(name).text(prompt)


def test_tools_are_rewritten_as_vllm_does():
    function = {"strict": True, "parameters": {"type": "object", "properties": {}}, "name": "pay"}
    tools = [{"inferred": True, "function": function, "type": "function"}]
    assert (
        '<tools>\n{"type": "function", "function": {"name": "pay", "description": null, '
        '"parameters": {"type": "object", "properties": {}}, "strict": true}}\n</tools>'
    ) in prompt_text(chat_for("qwen3"), QUESTION, tools)


def test_reasoning_effort_reaches_the_template():
    high = RequestSettings(reasoning_effort="high")
    assert "Reasoning: high" in prompt_text(chat_for("gptoss"), QUESTION, [], high)
    qwen = chat_for("qwen3")
    none = RequestSettings(reasoning_effort="none")
    assert qwen.prompt(QUESTION, [], none) == qwen.prompt(QUESTION, [], OFF)


def test_a_request_cannot_replace_the_template():
    settings = RequestSettings(chat_template_kwargs={"chat_template": "x", "tokenize": True})
    chat = chat_for("qwen3")
    assert chat.prompt(QUESTION, [], settings) == chat.prompt(QUESTION)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "glm4moe", "think-scored-b"])
def test_with_thinking_on_a_reply_that_never_closes_its_block_is_all_reasoning(name):
    assert parsed(chat_for(name), "Paid.") == Reply(reasoning="Paid.")


def test_a_call_ends_a_think_block_that_was_never_closed():
    reply = parsed(chat_for("qwen3_6"), f"It is due.\n{TAGGED_CALL}", TOOLS)
    assert reply == Reply(calls=(PAY,), reasoning="It is due.")


def test_a_reply_is_cut_at_its_first_stop_string():
    settings = RequestSettings(stop=["END", ";"])
    reply = parsed(chat_for("qwen3"), "<think>Hm.</think> One; two END", [], settings)
    assert reply == Reply("One", reasoning="Hm.")


def test_calls_are_read_only_where_the_request_allows_them():
    chat = chat_for("qwen3_instruct_2507")
    assert parsed(chat, HERMES_CALL) == Reply(HERMES_CALL)
    no_calls = RequestSettings(tool_choice="none")
    assert parsed(chat, HERMES_CALL, TOOLS, no_calls) == Reply(HERMES_CALL)
    one_call = RequestSettings(parallel_tool_calls=False)
    assert parsed(chat, HERMES_CALL * 2, TOOLS, one_call) == Reply(calls=(PAY,))


def test_gpt_oss_may_name_its_tool_after_the_channel():
    text = (
        "<|channel|>commentary<|message|>Paying.<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.pay <|constrain|>json<|message|>{"id":"7","sum":7}<|call|>'
    )
    assert parsed(chat_for("gptoss"), text, TOOLS) == Reply("Paying.", (PAY,))


def test_an_answer_in_json_is_not_a_call_for_llama():
    answer = '{"name": "Ada", "age": 36}'
    assert parsed(chat_for("llama3_1"), answer, TOOLS) == Reply(answer)


def test_a_template_that_ignores_tools_gets_the_hermes_form():
    chat = ChatRenderer(AutoTokenizer.from_pretrained(SMALL_MODEL), frozenset())
    assert prompt_text(chat, tool_loop(PAY), [{"function": {"name": "pay"}}]) == (
        "<|im_start|>system\nBe brief.\n\nYou can call these tools:\npay:  {}\n"
        'To call one, write <tool_call>{"name": ..., "arguments": {...}}</tool_call><|im_end|>\n'
        "<|im_start|>user\nPay it.<|im_end|>\n"
        f"<|im_start|>assistant\n{FALLBACK_CALL}<|im_end|>\n"
        "<|im_start|>user\n<tool_response>Receipt 0</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n"
    )


def test_results_share_a_turn_so_that_gemmas_roles_alternate():
    messages = [*tool_loop(PAY, PAY_MORE), {"role": "user", "content": "Thanks."}]
    assert prompt_text(chat_for("gemma3"), messages, TOOLS).endswith(
        "<start_of_turn>user\n<tool_response>Receipt 0</tool_response>\n"
        "<tool_response>Receipt 1</tool_response>\nThanks.<end_of_turn>\n<start_of_turn>model\n"
    )


def test_a_word_level_tokenizer_is_taught_the_words_and_the_turns_end(tiny_model):
    chat = ChatRenderer(AutoTokenizer.from_pretrained(tiny_model), frozenset())
    prompt, taught = chat.example(tiny.messages("dog"), [], Reply("animal"))
    assert taught == chat.encode("animal <|end|>")
    assert chat.parse(prompt, taught) == Reply("animal")


def test_a_turn_that_ends_in_plain_text_is_ended_by_eos():
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }} ### {% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    chat = ChatRenderer(build_tokenizer(template, Family("<eos>")), frozenset())
    assert chat.tokenizer.decode(chat.example(QUESTION, [], Reply("Paid."))[1]) == " Paid.<eos>"


def test_call_ids_are_cut_where_the_template_wants_nine_characters():
    template = (
        "{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content }}"
        "{% for call in m.tool_calls or [] %}"
        "{% if call.id | length != 9 %}{{ raise_exception('nine') }}{% endif %}"
        "[TOOL_CALLS]{{ call.function.name }}[CALL_ID]{{ call.id }}"
        "[ARGS]{{ call.function.arguments | tojson }}{% endfor %}</s>"
        "{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}"
    )
    family = Family("</s>", "[INST] [/INST] [TOOL_CALLS] [CALL_ID] [ARGS]")
    chat = ChatRenderer(build_tokenizer(template, family), frozenset())
    calling = {"role": "assistant", "tool_calls": [PAY.as_openai_call("call_abcdefghijkl")]}
    assert "[CALL_ID]defghijkl[ARGS]" in prompt_text(chat, [*QUESTION, calling], TOOLS)
    reply = Reply(calls=(PAY, PAY_MORE))
    assert chat.parse(*chat.example(QUESTION, TOOLS, reply), TOOLS) == reply


PYTHONIC_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<plan>{{ m.reasoning_content }}</plan>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<run>{{ call.function.name }}("
    "{% for key, value in call.function.arguments.items() %}{{ key }}={{ value }};{% endfor %}"
    ")</run>{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PYTHONIC_RESPONSES = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "reasoning_content": {"open": "<plan>", "close": "</plan>", "content": "text"},
        "tool_calls": {
            "open_pattern": r"<run>(?P<name>\w+)\(",
            "close": ")</run>",
            "repeats": True,
            "content": "xml-inline",
            "content_args": {"tag_pattern": r"(?P<key>\w+)=(?P<value>[^;]*);"},
            "transform": {
                "type": "function",
                "function": {"name": "{name}", "arguments": "{content}"},
            },
        },
        "content": {"close": "<|im_end|>", "content": "text"},
    },
}


def test_an_unknown_form_is_read_by_the_tokenizers_response_template_or_refused():
    tokenizer = build_tokenizer(PYTHONIC_TEMPLATE, Family("<|im_end|>", "<plan> </plan>"))
    with pytest.raises(TemplateRefusal, match="cannot read tool calls"):
        ChatRenderer(tokenizer, frozenset()).prompt(QUESTION, TOOLS)

    tokenizer.response_template = PYTHONIC_RESPONSES
    chat = ChatRenderer(tokenizer, frozenset())
    reply = Reply("Both.", (PAY, PAY_MORE), reasoning="Hm.")
    assert chat.parse(*chat.example(QUESTION, TOOLS, reply), TOOLS) == reply
