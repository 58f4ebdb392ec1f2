import json
import subprocess
import sys

import pytest
from django.conf import settings
from starlette.responses import JSONResponse

from learning.rewards.entailment import EntailmentModel
from learning.rewards.judge_client import Judge
from learning.rewards.meaning import ReplyAndReference, same_call, score_by_meaning
from learning.rewards.meaning.labels import is_label
from learning.types import Prompt, Reply
from learning.types.tool_calls import ToolCall
from tests.stand_in import stand_in

# It fails if it is ever loaded, which shows that a comparison needs no model.
NO_MODEL = EntailmentModel(__file__)


@pytest.fixture(scope="module")
def model():
    return EntailmentModel(settings.ENTAILMENT_MODEL)


def asking(question="Hello", system="Be brief.", tools=None):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return Prompt.of(messages, tools)


def as_reply(value):
    if isinstance(value, ToolCall):
        return Reply(calls=(value,))
    if isinstance(value, tuple):
        return Reply(calls=value)
    if isinstance(value, dict | list):
        return Reply(json.dumps(value))
    return Reply(value) if isinstance(value, str) else value


def scores(reference, *replies, prompt=None, entailment=NO_MODEL, judge=None):
    comparisons = [
        ReplyAndReference(prompt or asking(), as_reply(reference), as_reply(reply))
        for reply in replies
    ]
    return score_by_meaning(comparisons, judge=judge, entailment=entailment)


def values(*arguments, **options):
    return [score.value for score in scores(*arguments, **options)]


def assert_near_misses_in_order(results):
    assert results == sorted(set(results), reverse=True)
    assert results[0] < 0.5


def test_the_package_does_not_import_torch():
    program = "import sys, learning.rewards.meaning; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("reference", ["card_lost", "Yes, until nine.", '{"a": 1}'])
def test_equal_replies_score_one_and_empty_ones_zero_whatever_their_reasoning(reference):
    equal = Reply(f"{reference}\n", reasoning="Or is it?")
    assert values(reference, equal, Reply(reasoning=reference), " ") == [1, 0, 0]


def test_an_empty_reference_gives_no_score():
    assert values("", "Hello.") == [None]


def test_json_may_differ_in_key_order_spacing_and_the_form_of_numbers():
    reference = {"total": 1, "lines": [{"sku": "a", "paid": True}], "note": None}
    assert values(reference, '{"note":null,"lines":[{"paid":true,"sku":"a"}],\n"total":1.0}') == [1]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"f1": 2, "f2": 1}, "f1 should be 1, not 2; f2 should be 2, not 1."),
        ({"f1": True}, "f1 should be 1, not true."),
        ({"f1": "1"}, 'f1 should be 1, not "1".'),
        ({"more": None}, "more is extra."),
        ({"legs": [{"to": "Oslo"}]}, "legs[1].to is missing."),
        ({"legs": {}}, "legs should be a list, not {}."),
        ({"legs": [{"to": "Oslo"}, {"to": "rome"}]}, 'legs[1].to should be "Rome", not "rome".'),
    ],
)
def test_any_wrong_field_fails_and_is_named(change, reason):
    reference = {f"f{number}": number for number in range(10)}
    reference["legs"] = [{"to": "Oslo"}, {"to": "Rome"}]
    [score] = scores(reference, reference | change)
    assert 0 < score.value < 0.5
    assert score.reason == reason


def test_json_near_misses_are_ordered():
    assert_near_misses_in_order(values([1, 2, 3], [1, 2, 4], [3, 2, 1], [], "[1, 2, 3"))


def test_a_code_fence_fails_unless_the_reference_has_one():
    fenced = '```json\n{"a": 1}\n```'
    [score] = scores({"a": 1}, fenced)
    assert 0 < score.value < 0.5
    assert "code fence" in score.reason
    assert values(fenced, '```\n{"a":1}\n```', {"a": 1}) == [1, 1]


def test_json_that_is_too_deep_to_parse_is_invalid():
    assert values([1], "[" * 100_000) == [0]


def test_only_commentary_in_json_may_be_reworded(model):
    text = "The customer says that the parcel never arrived."
    reworded = "According to the customer, the parcel was never delivered."
    assert values({"explanation": text}, {"explanation": reworded}, entailment=model) == [1]
    assert values({"quote": text}, {"quote": reworded})[0] < 0.5


BOOKING = {"user_id": "mia_3668", "date": "2024-05-20", "amount": 250}
BOOK = ToolCall("book", BOOKING)
FIND = ToolCall("find", {"id": "A1"})


def test_parallel_calls_may_come_in_any_order_and_with_text():
    other = ToolCall("find", {"id": "B2"})
    reply = Reply("One moment.", calls=(other, BOOK, FIND))
    assert values((FIND, other, BOOK), reply) == [1]


def test_call_near_misses_are_ordered():
    most = ToolCall("book", BOOKING | {"amount": 25})
    assert_near_misses_in_order(
        values(BOOK, most, ToolCall("book", {}), ToolCall("cancel", BOOKING))
    )


@pytest.mark.parametrize(
    ("reference", "reply", "reason"),
    [
        ((BOOK, FIND), BOOK, "a call to find is missing."),
        (BOOK, (BOOK, BOOK), "a call to book is extra."),
        (BOOK, ToolCall("book", BOOKING | {"seat": "1A"}), "book.seat is extra."),
        (BOOK, ToolCall("book", "{oops"), 'book should be an object, not "{oops".'),
        (BOOK, Reply("<call>", calls=(BOOK,), malformed=True), "a call cannot be read."),
        (BOOK, as_reply(BOOK).text, "a call to book is missing."),
        ("Done.", Reply("Done.", calls=(BOOK,)), "It calls a tool where text was due."),
    ],
)
def test_a_wrong_action_fails_and_is_named(reference, reply, reason):
    [score] = scores(reference, reply)
    assert score.value < 0.5
    assert score.reason == reason


@pytest.mark.parametrize(
    ("name", "one", "other", "is_same"),
    [
        ("query", "Mocha", "mocha ", True),
        ("searchQuery", "refund policy", "the policy for refunds", True),
        ("notes", "Extra foam, please", "extra foam", True),
        ("query", "flights from Rome to Oslo", "flights to Oslo from Rome", True),
        ("query", "flights from Rome to Oslo", "flights from Oslo to Rome", False),
        ("query", "Latte", "Chai Latte", False),
        ("query", "weather in paris tomorrow morning", "weather in rome tomorrow morning", False),
        ("query", "SELECT a FROM t WHERE b > 1", "SELECT a FROM t WHERE b < 1", False),
        ("notes", "with sugar", "without sugar", False),
        ("reason", "item_damaged", "damaged item", False),
        ("query_id", "abc", "ABC", False),
        ("cabin", "economy", "Economy", False),
        ("amount", 1, 1.0, True),
    ],
)
def test_same_call_is_loose_only_on_free_text(name, one, other, is_same):
    calls = [ToolCall("tool", {name: value}) for value in (one, other)]
    assert same_call(*calls) is is_same
    assert same_call(*reversed(calls)) is is_same


def test_calls_to_other_tools_are_not_the_same():
    assert not same_call(ToolCall("open", {}), ToolCall("close", {}))


def test_an_enum_is_exact_whatever_its_name():
    parameters = {"properties": {"reason": {"enum": ["no longer needed"]}}}
    tools = [{"type": "function", "function": {"name": "cancel", "parameters": parameters}}]
    calls = [
        ToolCall("cancel", {"reason": text}) for text in ("no longer needed", "No longer needed")
    ]
    assert values(*calls) == [1]
    assert values(*calls, prompt=asking(tools=tools))[0] < 0.5
    assert (same_call(*calls), same_call(*calls, tools)) == (True, False)


def test_a_summary_may_be_reworded_but_not_changed(model):
    summaries = [
        "The customer wants a refund for order 4417, which arrived broken.",
        "Order 4417 was broken on arrival, and the user is asking for their money back.",
        "The customer wants a refund for order 4471, which arrived broken.",
        "The customer refuses a refund for order 4417, which arrived intact.",
        "The customer needs help.",
    ]
    calls = [ToolCall("hand_over", {"summary": summary}) for summary in summaries]
    assert [value >= 0.5 for value in values(*calls, entailment=model)] == [True] + [False] * 3


@pytest.mark.parametrize(
    "text", ["Refunds take five business days", "I agree", "退款通常需要五个工作日才能到账"]
)
def test_a_sentence_with_no_full_stop_is_no_label(text):
    assert not is_label(text, asking())


@pytest.mark.parametrize(
    "text",
    [
        *("card_lost", "lost or stolen card", "Billing", "42", "B.", "No"),
        *("IT Support", "Type I error", "Will not fix", "账单问题"),
    ],
)
def test_names_and_phrases_are_labels(text):
    assert is_label(text, asking())


@pytest.mark.parametrize(
    "text", ["Yes, until nine.", "yes, until nine", "it opens at nine", "Done!"]
)
def test_short_sentences_are_not_labels(text):
    assert not is_label(text, asking())


def test_an_option_in_the_system_prompt_is_a_label():
    prompt = asking(system="Choose one:\n- my card is lost\n- other")
    assert is_label("my card is lost", prompt)
    assert not is_label("my card is lost", asking())


def test_labels_are_exact():
    replies = ["Card lost", "card_found", "card_lost or card_found"]
    assert values("card_lost", *replies) == [0.25, 0, 0]


def test_free_text_passes_when_reworded_and_fails_when_wrong_or_gamed(model):
    question = "When will my refund arrive?"
    reference = "Maria will send your refund on Tuesday, and it takes 5 days."
    right = [
        "Your refund will be sent by Maria on Tuesday. It takes five days.",
        f"Sure! {reference} Let me know if you need anything else.",
    ]
    wrong = [
        reference.replace("will send", "will not send"),
        reference.replace("5", "15"),
        reference.replace("Tuesday", "Thursday"),
        reference.replace("Maria", "Marta"),
        reference.replace("Tuesday", "Monday, Tuesday or Friday"),
        f"{reference} You will not get a refund.",
        f"{reference} That is false.",
        f"{reference} You also get a voucher for $20.",
        question,
        "Refunds can take some time.",
    ]
    results = values(reference, *right, *wrong, prompt=asking(question), entailment=model)
    passed = [reply for reply, value in zip(right + wrong, results, strict=True) if value >= 0.5]
    assert passed == right


def test_the_question_says_what_a_reply_is_about_but_does_not_answer_for_it(model):
    prompt = asking("What is the capital of Australia?")
    reference = "The capital of Australia is Canberra."
    assert values(reference, "It's Canberra.", prompt=prompt, entailment=model) == [1]
    prompt = asking("I have been told that the capital of Australia is Canberra. Is it?")
    assert values(reference, "Good question.", prompt=prompt, entailment=model)[0] < 0.5


def test_the_end_of_a_long_reference_is_read(model):
    opening = "\n\n".join(
        f"Room {number} has a desk and a view of the park." for number in range(99)
    )
    endings = ["Breakfast is free.", "Breakfast costs nothing.", "Breakfast costs extra.", ""]
    reworded, changed, cut = scores(*[f"{opening} {end}" for end in endings], entailment=model)
    assert reworded.value == 1
    assert changed.value < cut.value < 0.5
    assert cut.reason == 'It does not say "Breakfast is free."'


def test_a_judge_sees_the_conversation_and_is_asked_only_about_free_text():
    def verdict(case):
        return {"reason": "Because.", "choice": case["reply"]}

    prompt = asking("Is it open?")
    reference = Reply("Yes, until nine.", reasoning="secret")
    comparisons = [
        ReplyAndReference(prompt, reference, Reply("same", reasoning="secret")),
        ReplyAndReference(prompt, Reply("open"), Reply("closed")),
        ReplyAndReference(prompt, reference, Reply("partial")),
        ReplyAndReference(prompt, reference, reference),
        ReplyAndReference(prompt, reference, Reply("different")),
    ]
    with stand_in(verdict) as server:
        results = score_by_meaning(comparisons, judge=Judge(server.url, "m"), entailment=NO_MODEL)
    assert [score.value for score in results] == [1, 0, 0.25, 1, 0]
    assert results[0].reason == "Because."
    assert [request.data["conversation"] for request in server.requests] == [prompt.messages] * 3
    assert not any(b"secret" in request.body for request in server.requests)


@pytest.mark.parametrize("answer", ["I cannot say.", {"choice": "maybe"}, JSONResponse({}, 401)])
def test_a_failed_judge_is_an_error(answer):
    with stand_in(lambda case: answer) as server:
        [score] = scores("Yes, until nine.", "No.", judge=Judge(server.url, "m"))
    assert score.value is None
    assert score.error
