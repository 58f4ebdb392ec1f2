import io
import json

import pytest

from learning.errors import RecordError
from learning.formats import json_stream
from learning.types.json_values import TooManyValues, parse_if_json, parse_request
from learning.types.usage import reported_amount


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_values_are_counted_outside_strings_only(encoding):
    value = ['a,[{"\\' * 50 + "\u2200", 1, 2]
    body = json.dumps(value, ensure_ascii=False).encode(encoding)
    assert parse_request(body, max_values=3) == value
    with pytest.raises(TooManyValues):
        parse_request(body, max_values=2)


def test_text_with_too_many_values_stays_text():
    text = "[" + "{}," * 500_001 + "{}]"
    assert parse_if_json(text) is text


@pytest.mark.parametrize(
    "layout",
    ["{0}\n{1}\n{0}\n{2}\n{0}", "[{0},{1},{0},{2},{0}]", '{{"data": [{0},{1},{0},{2},{0}]}}'],
)
def test_a_record_of_too_many_values_costs_no_other(monkeypatch, layout):
    monkeypatch.setattr(json_stream, "MAX_RECORD_VALUES", 100)
    monkeypatch.setattr(json_stream, "_CHUNK", 16)
    at_limit = {"a": ["x]},"] * 99}
    just_over = {"a": [0] * 100}
    far_over = {"a": [{"b": ['"]', [{}]]}] * 200}
    stream = io.StringIO(layout.format(*map(json.dumps, [at_limit, just_over, far_over])))

    values = [value for value, _ in json_stream.split_json(stream.read(16), stream.read)]
    shown = [str(value) if isinstance(value, RecordError) else value for value in values]
    refusal = "It holds more than 100 JSON values."
    assert shown == [at_limit, refusal, at_limit, refusal, at_limit]


@pytest.mark.parametrize("amount", [10**400, 1e308, float("nan"), -1, True, "3", None])
def test_an_impossible_amount_counts_as_not_reported(amount):
    assert reported_amount({"cost": amount}, "cost") is None
