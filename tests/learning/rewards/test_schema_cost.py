import json

import pytest

from learning.rewards.check import score_check
from learning.rewards.schema_cost import cost_error, may_be_slow
from learning.rewards.terms import CheckTerm
from learning.rewards.tool_call_check import tool_call_error
from learning.types.tool_calls import ToolCall
from tests.schemas import doubling_references

TREE = {"type": "object", "properties": {"left": {"$ref": "#"}, "right": {"$ref": "#"}}}


def score(schema, reply):
    return score_check(CheckTerm(name="Fits", check="json_schema", json_schema=schema), reply)


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_doubling_references_are_an_error_and_not_a_hang(keyword):
    schema = doubling_references(40, keyword)
    assert "more than 10,000 times" in score(schema, "1").error

    tool = {"type": "function", "function": {"name": "look", "parameters": schema}}
    assert tool_call_error(ToolCall("look", {}), [tool]) == ""


def test_references_by_anchor_and_in_a_circle_are_found():
    definitions = {
        f"d{level}": {"$anchor": f"a{level}", "allOf": [{"$ref": f"#a{level + 1}"}] * 2}
        for level in range(40)
    }
    assert "more than 10,000 times" in cost_error({"$defs": definitions, "$ref": "#a0"})
    assert "circle" in cost_error({"allOf": [{"$ref": "#"}]})


def test_a_schema_that_doubles_at_each_level_of_the_value_is_slow_only_on_deep_ones():
    schema = {"allOf": [{"items": {"$ref": "#"}}] * 2}
    assert not may_be_slow(schema, [[[]]])
    assert may_be_slow(schema, json.loads("[" * 50 + "]" * 50))


def test_doubling_references_that_cannot_be_followed_time_out():
    definitions = {
        f"d{level}": {"$id": f"urn:d{level}", "allOf": [{"$ref": f"urn:d{level + 1}"}] * 2}
        for level in range(40)
    }
    definitions["d40"] = {"$id": "urn:d40", "type": "object"}
    assert "took too long" in score({"$defs": definitions, "$ref": "urn:d0"}, "{}").error


def test_a_recursive_schema_is_validated_in_process():
    reply = '{"left": ' * 50 + "{}" + "}" * 50
    assert not may_be_slow(TREE, json.loads(reply))
    assert (score(TREE, reply).value, score(TREE, '{"left": 1}').value) == (1, 0)


def test_references_that_cannot_be_followed_are_tried_in_a_child_and_then_scored():
    schema = {"$defs": {"a": {"$id": "urn:a", "type": "integer"}}, "$ref": "urn:a"}
    assert may_be_slow(schema, 1)
    assert (score(schema, "1").value, score(schema, "[]").value) == (1, 0)
