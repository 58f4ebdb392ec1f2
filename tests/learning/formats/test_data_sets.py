"""The layouts of public data sets: Alpaca, preference pairs and KTO."""

import json

import pytest

from learning.formats.reader import ReadOptions, read_bytes
from tests.learning.formats.shapes import TOOL
from tests.spans import chat

ASKED = chat("Open?")
CHOSEN = chat("Open?", "Until nine.")
REJECTED = chat("Open?", "No idea.")


def entry_of(sent, **options):
    body = sent if isinstance(sent, str) else json.dumps(sent)
    [entry] = read_bytes(body.encode(), ReadOptions(**options))
    return entry


def labels_of(record):
    return [(label.verdict, label.turn, label.correction) for label in record.labels]


def test_alpaca_with_a_system_prompt_and_a_history():
    row = {"instruction": "Add.", "input": "1, 2", "output": "3"}
    record = entry_of(row | {"system": "Be brief.", "history": [["Hi", "Hello."]]}).record
    assert record.messages == chat("Hi", "Hello.", "Add.\n\n1, 2", "3", system="Be brief.")
    for sent in (
        'Instruction,Input,Output\nAdd.,"1, 2",3\n',
        {"instruction": "Add.", "context": "1, 2", "response": "3"},
    ):
        assert entry_of(sent).record.messages == chat("Add.\n\n1, 2", "3")
    assert entry_of(row, columns={"input": "input"}).record.messages == chat("1, 2", "3")


@pytest.mark.parametrize(
    "sent",
    [
        {"prompt": "Open?", "chosen": "Until nine.", "rejected": "No idea."},
        {"instruction": "Open?", "input": "", "chosen": "Until nine.", "rejected": "No idea."},
        {"prompt": ASKED, "chosen": CHOSEN[1:], "rejected": REJECTED[1:]},
        {"prompt": "Open?", "chosen": CHOSEN, "rejected": REJECTED, "messages": CHOSEN},
        {"prompt": "Open?", "chosen": CHOSEN, "rejected": REJECTED},
        {"chosen": CHOSEN, "rejected": REJECTED},
        {"chosen_messages": CHOSEN, "rejected_messages": REJECTED},
        {"messages": ASKED, "chosen": CHOSEN[1], "rejected": REJECTED[1]},
        {"messages": CHOSEN, "rejected_response": "No idea."},
        {
            "input": {"messages": ASKED},
            "preferred_output": CHOSEN[1:],
            "non_preferred_output": REJECTED[1:],
        },
        {
            "conversations": [{"from": "human", "value": "Open?"}],
            "chosen": {"from": "gpt", "value": "Until nine."},
            "rejected": {"from": "gpt", "value": "No idea."},
        },
        {
            "chosen": "\n\nHuman: Open?\n\nAssistant: Until nine.",
            "rejected": "\n\nHuman: Open?\n\nAssistant: No idea.",
        },
        {
            "prompt": "\n\nHuman: Open?\n\nAssistant:",
            "chosen": "Until nine.",
            "rejected": "No idea.",
        },
        "question,chosen,rejected\nOpen?,Until nine.,No idea.\n",
    ],
)
def test_a_pair_is_the_rejected_reply_with_the_chosen_one_as_its_correction(sent):
    record = entry_of(sent, label_source="judge").record
    assert record.messages == REJECTED
    assert labels_of(record) == [("bad", 1, "Until nine.")]
    assert record.labels[0].source == "judge"


def test_a_chosen_tool_call_corrects_the_turn_at_which_the_pair_parts():
    call = {"id": "c", "type": "function", "function": {"name": "hours", "arguments": '{"day": 1}'}}
    chosen = [*chat("Hi", "Hello.", "Open?"), {"role": "assistant", "tool_calls": [call]}]
    rejected = chat("Hi", "Hello.", "Open?", "No idea.", "Really?", "Yes.")
    [label] = entry_of({"chosen": chosen, "rejected": rejected}).record.labels
    assert (label.turn, label.corrected_call.name) == (3, "hours")
    assert label.corrected_call.arguments == {"day": 1}


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"chosen": CHOSEN, "rejected": CHOSEN}, "no reply that differs"),
        ({"chosen": CHOSEN, "rejected": chat("Shut?", "No idea.")}, "different prompts"),
        ({"chosen": "Until nine.", "rejected": "No idea."}, "no prompt"),
        ({"prompt": "Open?", "chosen": "", "rejected": "No idea."}, "chosen reply is empty"),
    ],
)
def test_a_pair_that_teaches_nothing_is_refused(sent, cause):
    assert cause in entry_of(sent).error


@pytest.mark.parametrize(
    "sent",
    [
        {"messages": REJECTED, "label": False},
        {"messages": REJECTED, "label": "False"},
        {"messages": ASKED, "completion": REJECTED[1:], "label": False},
        {"prompt": "Open?", "completion": "No idea.", "label": False},
        {"prompt": ASKED, "completion": REJECTED[1:], "label": False},
        {"instruction": "Open?", "input": "", "output": "No idea.", "kto_tag": False},
        {"conversations": REJECTED, "kto_tag": False},
    ],
)
def test_a_boolean_label_is_a_verdict_on_the_last_reply(sent):
    record = entry_of(sent, label_source="judge").record
    assert (record.messages, labels_of(record)) == (REJECTED, [("bad", 1, None)])
    assert record.labels[0].source == "judge"


@pytest.mark.parametrize(("reply", "label"), [("No idea.", 0), ("false", False)])
def test_a_label_that_could_be_a_class_is_no_verdict(reply, label):
    record = entry_of({"messages": chat("Open?", reply), "label": label}).record
    assert (record.labels, record.metadata) == ([], {"label": label})
    assert "could be a class" in record.warnings[0]


def test_tools_may_be_json_text():
    for tools in ([TOOL], [TOOL["function"]], [json.dumps(TOOL)]):
        for fields in ({"messages": CHOSEN}, {"input": "Open?", "output": "Yes."}):
            assert entry_of(fields | {"tools": json.dumps(tools)}).record.tools == [TOOL]
    assert entry_of({"messages": CHOSEN, "tools": ""}).record.tools == []
    assert "not a JSON list" in entry_of({"messages": CHOSEN, "tools": '[{"name": '}).error


def test_a_tag_for_an_image_becomes_a_part():
    record = entry_of({"messages": chat("<image>Who?", "Ada."), "images": ["1.jpg"]}).record
    assert record.messages[0]["content"] == [
        {"type": "image_url", "image_url": {"url": "1.jpg"}},
        {"type": "text", "text": "Who?"},
    ]


@pytest.mark.parametrize(
    "prompt",
    [
        {"system": "Be brief.", "prompt": ""},
        {"messages": [{"role": "system", "content": "Be brief."}]},
    ],
)
def test_a_system_prompt_alone_is_no_prompt_for_a_pair(prompt):
    refused = entry_of(prompt | {"chosen": "Until nine.", "rejected": "No idea."})
    assert "The pair has no prompt." in refused.error


@pytest.mark.parametrize("pair_comes_first", [True, False])
@pytest.mark.parametrize(
    "row",
    [
        {"question": "Hi", "answer": "Hello."},
        {"instruction": "Hi", "input": "", "output": "Hello."},
        {"prompt": "Hi", "completion": "Hello.", "label": True},
        {"prompt": "Hi", "response": "Hello."},
    ],
)
def test_pairs_and_other_rows_in_one_file_are_each_read_as_they_are_alone(row, pair_comes_first):
    pair = {"prompt": "Open?", "chosen": "Until nine.", "rejected": "No idea."}
    rows = [pair, row] if pair_comes_first else [row, pair]

    entries = read_bytes("\n".join(map(json.dumps, rows)).encode(), ReadOptions())

    assert [entry.record for entry in entries] == [entry_of(alone).record for alone in rows]
