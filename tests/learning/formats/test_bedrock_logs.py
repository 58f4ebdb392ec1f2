"""Bedrock's invocation logs of models that have their own bodies, and CloudWatch's pages."""

import json

import pytest

from tests.learning.formats.shapes import ANSWER, QUESTION, SYSTEM, outline
from tests.learning.formats.test_messages import ANSWERED, bedrock_log, is_incomplete, record_of

LLAMA_PROMPT = (
    f"<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n{QUESTION}<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>"
)
LLAMA_STREAM = [
    {"generation": ANSWER[:4], "stop_reason": None},
    {"generation": ANSWER[4:], "stop_reason": "stop"},
]


@pytest.mark.parametrize(
    ("request_", "response"),
    [
        ({"inputText": QUESTION}, {"results": [{"outputText": ANSWER}]}),
        ({"prompt": LLAMA_PROMPT}, {"generation": f"\n\n{ANSWER}", "stop_reason": "stop"}),
        ({"prompt": LLAMA_PROMPT}, LLAMA_STREAM),
        (
            {"prompt": f"\n\nHuman: {QUESTION}\n\nAssistant: {ANSWER[:2]}"},
            {"completion": ANSWER[2:], "stop_reason": "stop_sequence"},
        ),
        ({"prompt": QUESTION}, {"outputs": [{"text": ANSWER}]}),
    ],
)
def test_a_completed_text_is_read_as_turns(request_, response):
    record = record_of(bedrock_log(request_, response))
    assert (outline(record.messages), is_incomplete(record)) == (ANSWERED, False)


def test_a_stream_that_ends_early_and_an_unknown_template_never_train():
    assert is_incomplete(record_of(bedrock_log({"prompt": QUESTION}, LLAMA_STREAM[:1])))
    request = {"prompt": f"<s>[INST] {QUESTION} [/INST]"}
    assert is_incomplete(record_of(bedrock_log(request, {"outputs": [{"text": ANSWER}]})))


def test_a_page_of_cloudwatch_with_coheres_system_prompt():
    request = {"message": QUESTION, "preamble": SYSTEM}
    log = bedrock_log(request, {"text": ANSWER, "finish_reason": "COMPLETE"})
    page = {"events": [{"timestamp": 1, "message": json.dumps(log)}], "searchedLogStreams": []}
    assert outline(record_of(page).messages) == [("system", SYSTEM, []), *ANSWERED]
