import json

import pytest

from tests.webapp.helpers import store, trace

REPLY = '{"city":"Paris","zip":"75001","days":3,"note":null,"id":912345678901234567890}'
UNEDITED = {"field.city": "Paris", "field.zip": "75001", "field.days": "3", "field.note": "null"}


@pytest.fixture
def answer(project, reviewer):
    """Gives the correction that a form stores, or else its refusal."""

    def send(form, reply=REPLY, **fields):
        store(project, trace(reply=reply, **fields))
        ada = reviewer("ada")
        item, _ = ada.take(project.queues.create(name="queue", random_percent=0))
        send.page = ada.page
        response = ada.respond(item, **{"verdict": "bad"} | form).json()
        return response.get("error") or project.labels.last().correction

    return send


def test_edited_fields_change_and_the_others_keep_their_types(answer):
    edits = {"field.city": "", "field.zip": "00100", "field.days": "4"}
    added = {"new_field_name": "tags", "new_field_value": '["a"]'}
    corrected = json.loads(answer(UNEDITED | edits | added | {"correction": REPLY}))
    assert corrected == {
        "zip": "00100",
        "days": 4,
        "note": None,
        "id": 912345678901234567890,
        "tags": ["a"],
    }


@pytest.mark.parametrize(
    ("form", "result"),
    [
        ({"verdict": "good"}, ""),
        ({"correction": "[]"}, "[]"),
        ({"new_field_name": "tags"}, "A new field needs both a name and a value."),
        (
            {"field.days": "4", "correction": "[]"},
            "Both the fields and the text are corrected: clear the text, to keep them.",
        ),
    ],
)
def test_only_an_edit_is_a_correction(answer, form, result):
    assert answer(UNEDITED | form) == result


@pytest.mark.parametrize(
    ("form", "result"),
    [
        ({"field.days": "4"}, '{"days": 4}'),
        ({"field.days": "four"}, "days must be a JSON integer."),
        ({"field.city": "Rome"}, "The reply needs days."),
    ],
)
def test_a_schema_gives_fields_even_to_a_reply_that_is_not_json(answer, form, result):
    properties = {"days": {"type": "integer"}, "city": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["days"]}
    response_format = {"type": "json_schema", "json_schema": {"name": "trip", "schema": schema}}
    assert answer(form, "Sorry.", request_settings={"response_format": response_format}) == result


def test_the_fields_of_earlier_corrections_are_offered(project, answer):
    label = {"verdict": "bad", "source": "reviewer", "correction": '{"<b>": "x"}'}
    store(project, trace("Earlier", labels=[label]))
    assert answer({"field.<b>": "7"}, "{}") == '{"<b>": "7"}'
    assert 'name="field.&lt;b&gt;"' in answer.page


def test_half_of_an_escaped_character_is_shown_and_corrected_as_a_replacement(project, answer):
    label = {"verdict": "bad", "source": "reviewer", "correction": r'{"old\ud83d": 1}'}
    store(project, trace("Earlier", labels=[label]))
    corrected = answer({"field.days": r'["\ud83d"]'}, r'{"mood\ud83d": "ok \ud83d", "days": 3}')
    assert json.loads(corrected) == {"mood\ufffd": "ok \ufffd", "days": ["\ufffd"]}
    assert 'name="field.old\ufffd"' in answer.page


def test_half_of_an_escaped_character_in_a_tool_call_or_result_is_shown(project, reviewer):
    halves = r'{"mood\ud83d": "ok \ud83d"}'
    call = {"id": "1", "type": "function", "function": {"name": "note", "arguments": halves}}
    messages = [
        {"role": "user", "content": "Note it."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": halves},
        {"role": "assistant", "content": "Done."},
    ]
    store(project, {"messages": messages})
    ada = reviewer("ada")
    assert ada.take(project.queues.create(name="queue", random_percent=0))
    assert 'name="argument.mood\ufffd"' in ada.page
