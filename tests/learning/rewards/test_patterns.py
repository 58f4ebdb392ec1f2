import pytest
import regex

from learning.rewards.patterns import compiled, occurs, validator_of

HARD = "a" * 60 + "!"


def test_a_search_that_would_never_end_is_given_up():
    with pytest.raises(TimeoutError):
        occurs(r"(a|aa)+$", HARD)


def test_a_pattern_that_would_fill_the_memory_is_refused():
    with pytest.raises(regex.error, match="too large"):
        compiled(r"((a{999}){999}){999}")
    assert compiled(r"\d{1,500}-\w{2,900}").fullmatch("1-ab")


def test_a_schemas_pattern_ends_too():
    assert not validator_of({"type": "string", "pattern": r"^(?=a)(a|aa)+$"}).is_valid(HARD)
