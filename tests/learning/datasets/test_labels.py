import pytest

from learning.datasets.labels import Label, interpret
from learning.types import Conversation, Reply
from learning.types.tool_calls import ToolCall

FIND_1, FIND_2, FIND_3 = (ToolCall("find", {"id": number}) for number in (1, 2, 3))
CONVERSATION = Conversation(
    [
        {"role": "user", "content": "Where are they?"},
        Reply(calls=(FIND_1, FIND_2)).as_message(1),
        {"role": "tool", "content": "Leeds"},
        {"role": "assistant", "content": "In Leeds."},
        {"role": "user", "content": "Thanks."},
        {"role": "assistant", "content": "Welcome."},
    ]
)
GOOD = {"good": True}
BAD = {"good": False}


def verdicts(*labels):
    return interpret(CONVERSATION, [Label(id=n, **label) for n, label in enumerate(labels)])


def in_words(found):
    words = ("good", "bad", "suspect")
    return " ".join(
        next((word for word in words if getattr(found[turn], word)), "-") for turn in (1, 3, 5)
    )


@pytest.mark.parametrize(
    ("labels", "implied"),
    [
        ([], "- - -"),
        ([GOOD], "good good good"),
        ([GOOD | {"last_turn": 3}], "good good -"),
        ([BAD], "suspect suspect suspect"),
        ([BAD | {"last_turn": 3}], "suspect suspect -"),
        ([BAD, BAD | {"turn": 3}], "- bad -"),
        ([BAD, BAD | {"turn": 3, "source": "judge"}], "- bad -"),
        ([BAD, BAD | {"turn": 5, "source": "user"}], "suspect suspect bad"),
        ([BAD, BAD | {"turn": 5, "source": "user"}, BAD | {"turn": 3}], "- bad bad"),
        ([BAD | {"source": "user"}, BAD | {"turn": 5, "source": "user"}], "- - bad"),
        ([GOOD | {"last_turn": 3}, BAD | {"last_turn": 5, "source": "user"}], "good good suspect"),
        ([GOOD | {"last_turn": 3}, BAD | {"last_turn": 3, "source": "user"}], "good good -"),
        ([BAD | {"last_turn": 3}, GOOD | {"last_turn": 5, "source": "user"}], "suspect suspect -"),
        ([BAD, GOOD | {"turn": 1}], "good suspect suspect"),
        ([BAD, GOOD | {"turn": 1, "source": "user"}], "suspect suspect suspect"),
        ([GOOD, BAD | {"turn": 3}], "good bad good"),
        ([GOOD, BAD | {"turn": 3, "source": "user"}], "good good good"),
        ([GOOD | {"last_turn": 3}, BAD | {"turn": 5, "source": "user"}], "good good bad"),
        ([BAD, GOOD], "good good good"),
        ([GOOD, BAD | {"source": "user"}], "good good good"),
        ([BAD | {"turn": 3}, GOOD | {"turn": 3}], "- good -"),
        ([BAD | {"turn": 2}, BAD | {"turn": 9}], "- - -"),
    ],
)
def test_what_labels_imply_for_each_turn(labels, implied):
    assert in_words(verdicts(*labels)) == implied


def test_a_reversed_label_does_not_stand_and_its_note_is_dropped():
    found = verdicts(BAD | {"note": "Wrong city."}, GOOD | {"note": "It was right."})
    assert [label.id for label in found.standing] == [1]
    assert found[3].notes == ("It was right.",)


def test_a_failure_needs_its_first_wrong_turn_until_one_is_flagged():
    assert verdicts(BAD).needs_first_wrong_turn
    located = verdicts(BAD, BAD | {"turn": 5}, BAD | {"turn": 3})
    assert (located.needs_first_wrong_turn, located.first_wrong_turn) == (False, 3)


def test_a_conversation_that_fails_after_it_passed_is_a_failure():
    found = verdicts(GOOD | {"last_turn": 3}, BAD | {"last_turn": 5, "source": "user"})
    assert (found.passed, found.failed, len(found.standing)) == (False, True, 2)


def test_corrected_text_beside_an_unchanged_call_keeps_the_calls():
    found = verdicts(BAD | {"turn": 1, "correction": "One moment.", "corrected_call": FIND_2})
    assert found[1].correction == Reply("One moment.", (FIND_1, FIND_2))


def test_a_think_block_in_a_correction_is_reasoning():
    def corrected_to(text):
        return verdicts(BAD | {"turn": 3, "correction": f"<think>Hm.</think> {text}"})[3].correction

    assert corrected_to("In York.") == Reply("In York.", reasoning="Hm.")
    assert corrected_to("In Leeds.") is None


def test_a_corrected_call_keeps_the_turns_other_calls():
    found = verdicts(BAD | {"turn": 1, "corrected_call": FIND_3})
    assert found[1].correction == Reply(calls=(FIND_3, FIND_2))


@pytest.mark.parametrize(
    "unchanged",
    [
        {"turn": 1, "corrected_call": FIND_1},
        {"turn": 1, "corrected_call": FIND_2},
        {"turn": 3, "correction": "In Leeds."},
    ],
)
def test_a_correction_that_changes_nothing_is_only_a_bad_flag(unchanged):
    verdict = verdicts(BAD | unchanged)[unchanged["turn"]]
    assert (verdict.bad, verdict.correction) == (True, None)


def test_a_type_that_only_the_form_changed_is_no_correction_but_one_sent_by_api_is():
    as_text = BAD | {"turn": 1, "corrected_call": ToolCall("find", {"id": "1"})}
    assert verdicts(as_text | {"from_form": True})[1].correction is None
    assert verdicts(as_text)[1].corrected_call == ToolCall("find", {"id": "1"})
