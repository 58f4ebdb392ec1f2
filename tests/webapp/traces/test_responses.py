import json

from jsonschema import Draft202012Validator

from learning.formats.native import CallRecord
from learning.types.json_values import MAX_DEPTH
from tests.webapp.helpers import trace
from webapp.datasets.responses import TraceCallResponse
from webapp.traces.api import WEBHOOK_DESCRIPTION


def test_the_api_gives_any_json_back_as_an_export_does(api):
    nested = []
    for _ in range(MAX_DEPTH - 10):
        nested = [nested]
    values = {"z": 1, "whole": 1.0, "long": 2**62, "flag": True, "none": None, "nested": nested}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Hi", "extra": values}]},
        {"role": "assistant", "content": "Hello", "extra": values},
    ]
    record = {
        "id": "odd",
        "timestamp": "2026-01-02T03:04:05.678901Z",
        "messages": messages,
        "metadata": values,
        "scores": {"tone": 1},
        "calls": [{"turn": 1, "usage": values, "timestamp": "2026-01-02T03:04:05.678901Z"}],
        "labels": [{"verdict": "bad", "corrected_call": {"name": "f", "arguments": values}}],
    }
    assert api.post("/traces", record).json()["accepted"] == 1

    exported = json.loads(api.export("tracewheel"))
    assert (exported["messages"], exported["metadata"]) == (messages, values)
    # As text, 1 differs from 1.0 and from true, and the order of keys counts.
    assert json.dumps(api.get("/traces/odd").json()) == json.dumps(exported)
    assert json.dumps(api.get("/traces").json()["items"]) == json.dumps([exported])


def test_every_exported_field_of_a_call_is_declared():
    assert list(TraceCallResponse.model_fields) == list(CallRecord.model_fields)


def test_the_webhook_answers_as_its_description_says(api):
    statuses = []
    for body in ([trace(), {"messages": []}], {"messages": []}, b""):
        response = api.post("/traces", body)
        statuses.append(response.status_code)
        content = WEBHOOK_DESCRIPTION["responses"][str(response.status_code)]["content"]
        Draft202012Validator(content["application/json"]["schema"]).validate(response.json())
    assert statuses == [200, 400, 400]


def test_the_webhooks_description_refers_to_no_missing_definition():
    assert "$ref" not in json.dumps(WEBHOOK_DESCRIPTION)
