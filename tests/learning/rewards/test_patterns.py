import pytest
import regex

from learning.rewards.patterns import (
    compile_pattern,
    pattern_occurs,
    schema_error,
    schema_validator,
)

HARD = "a" * 60 + "!"


def test_a_search_that_would_never_end_is_given_up():
    with pytest.raises(TimeoutError):
        pattern_occurs(r"(a|aa)+$", HARD)


def test_a_pattern_that_would_fill_the_memory_is_refused():
    with pytest.raises(regex.error, match="too large"):
        compile_pattern(r"((a{999}){999}){999}")
    assert compile_pattern(r"\d{1,500}-\w{2,900}").fullmatch("1-ab")


@pytest.mark.parametrize(
    "schema",
    [{"type": "text"}, {"required": "id"}, {"pattern": "("}, {"patternProperties": {"(": {}}}],
)
def test_a_malformed_schema_is_explained(schema):
    assert schema_error(schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "other.json"},
        {"$ref": "#/$defs/two words"},
        {"$schema": "urn:mine", "$id": "two words"},
        {"pattern": r"(?i)(?P<name>a)\Z"},
        {"properties": {1: {}}},
    ],
)
def test_a_schema_that_a_stored_rubric_may_hold_is_well_formed(schema):
    assert schema_error(schema) is None


def test_a_schemas_pattern_ends_too():
    assert not schema_validator({"type": "string", "pattern": r"^(?=a)(a|aa)+$"}).is_valid(HARD)
