import pytest

from learning.rewards.judge_client import build_request
from learning.rewards.truncation import shorten_to_fit


def messages(*lengths, filler="x"):
    return [{"role": "user", "content": filler * length} for length in lengths]


def characters_sent(case):
    return len(build_request("draft_prompt.txt", {}, case, None)["messages"][1]["content"])


CALLS = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"name": "f", "arguments": "{}"}] * 3000,
}
CONTEXTS = {
    "one long message": {"conversation": messages(200_000)},
    "just over the limit": {"conversation": messages(60_000)},
    "many short messages": {"conversation": messages(*[90] * 2000)},
    "many middling messages": {"conversation": messages(*[410] * 500)},
    "a mix": {"conversation": messages(*[20, 9000, 300, 45] * 100)},
    "escaped characters": {"conversation": messages(*[700] * 60, filler='<"\né')},
    "many calls in a message": {"conversation": [*messages(50, 50), CALLS, CALLS]},
    "many notes": {"conversation": messages(50), "reviewer_notes": ["Too long."] * 9000},
}


@pytest.mark.parametrize("limit", [4000, 9000, 60_000])
@pytest.mark.parametrize("shape", CONTEXTS)
def test_a_shortened_case_fills_its_limit_and_keeps_what_is_graded(shape, limit):
    graded = {"reference": "a" * 1500, "reply": "b" * 1500}
    case, is_shortened = shorten_to_fit(CONTEXTS[shape] | graded, limit)
    assert is_shortened
    assert 0.98 * limit <= characters_sent(case) <= limit
    assert graded.items() <= case.items()


def test_a_case_that_fits_is_unchanged():
    case = {"conversation": messages(100), "reply": "Yes."}
    assert shorten_to_fit(case, characters_sent(case)) == (case, False)


def test_the_first_and_last_messages_stay_and_the_others_are_counted():
    conversation = [{"role": "user", "content": f"Message {number}"} for number in range(1000)]
    shown = shorten_to_fit({"conversation": conversation}, 4000)[0]["conversation"]
    assert shown[:2] == conversation[:2]
    assert shown[2]["content"] == f"[{1001 - len(shown)} messages left out]"
    assert shown[3:] == conversation[3 - len(shown) :]


def test_replies_that_are_too_long_are_cut_and_the_question_stays():
    conversation = messages(200)
    replies = {"r1": "a" * 90_000, "r2": "Short."}
    case, _ = shorten_to_fit({"conversation": conversation, "replies": replies}, 60_000)
    assert 0.98 * 60_000 <= characters_sent(case) <= 60_000
    assert case["conversation"] == conversation
    assert "characters left out]" in case["replies"]["r1"]
    assert case["replies"]["r2"] == "Short."
