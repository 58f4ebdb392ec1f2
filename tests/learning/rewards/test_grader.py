import json

import pytest
from pydantic import ValidationError

from learning.rewards.check import score_check
from learning.rewards.grader import Grader
from learning.rewards.reference import score_text
from learning.rewards.terms import CheckTerm, ReferenceTerm, Rubric, default_rubric
from learning.types import Answer, Prompt, Reference, Reply, Task

SHORT = {"kind": "check", "check": "max_words", "limit": 2}
RIGHT = {"kind": "reference", "name": "right", "match": "exact"}


def grade(terms, reply, reference="yes", **helpers):
    task = Task("t", Prompt.of([]), Reference.of(reference))
    return Grader(Rubric(terms=terms), **helpers).grade([Answer(task, Reply(reply))])[0]


@pytest.mark.parametrize(
    ("role", "reward", "vetoed"),
    [("reward", 0.8, False), ("penalty", 0.75, False), ("veto", 1, True), ("audit", 1, False)],
)
def test_a_failed_term_acts_by_its_role(role, reward, vetoed):
    result = grade([RIGHT, SHORT | {"name": "s", "role": role, "weight": 0.25}], "a b c", "a b c")
    assert (result.reward, result.vetoed, result.scores["s"].value) == (reward, vetoed, 0)


@pytest.mark.parametrize(("role", "reward"), [("reward", None), ("veto", None), ("audit", 1)])
def test_a_failed_judge_is_an_error_and_never_a_zero(role, reward):
    result = grade([RIGHT, {"kind": "judge", "name": "j", "criterion": "?", "role": role}], "yes")
    assert (result.reward, result.errors) == (reward, ["j: No judge is set up."])


def test_the_learned_term_stands_in_where_there_is_no_reference():
    terms = [RIGHT, {"kind": "learned", "name": "l"}]
    helpers = {"reward_model": lambda _: [0.3]}
    assert grade(terms, "yes", **helpers).reward == 1
    assert grade(terms, "yes", reference=None, **helpers).reward == 0.3


@pytest.mark.parametrize(
    ("settings", "passes", "fails"),
    [
        ({"check": "matches", "pattern": r"\d"}, "a 1", "a"),
        ({"check": "avoids", "pattern": "(?i)sorry"}, "fine", "Sorry!"),
        ({"check": "one_of", "options": ["a", "b"]}, " a\n", "a b"),
        ({"check": "json_schema", "json_schema": {"required": ["x"]}}, '{"x": 1}', "{}"),
        ({"check": "json_schema", "json_schema": {}}, "1", "{"),
        ({"check": "no_repetition"}, "It is what it is, I say.", "pin pin pin"),
    ],
)
def test_checks(settings, passes, fails):
    term = CheckTerm(name="c", **settings)
    assert [score_check(term, reply).value for reply in (passes, fails)] == [1, 0]


def test_the_default_rubric_does_not_take_a_json_lists_keys_for_repetition():
    items = [{"name": name, "quantity": 1, "unit": "box", "taxable": True} for name in "abc"]
    terms = default_rubric().terms
    whole = json.dumps(items)
    assert grade(terms, whole, whole).reward == 1
    assert grade(terms, json.dumps(items[:1]), whole).reward < 0.5
    assert grade(terms, whole, None).scores["Does not repeat itself"].value == 1


def test_a_schema_that_refers_outside_itself_is_an_error():
    term = CheckTerm(name="c", check="json_schema", json_schema={"$ref": "other.json"})
    assert "schema cannot be used: Resource 'other.json'" in score_check(term, "1").error


def test_overlap_is_the_f1_of_words():
    assert score_text(ReferenceTerm(name="r"), "it ships today", "Ships now").value == 0.4


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ([], "at least one term with the role reward"),
        ([RIGHT, RIGHT], "a name of its own"),
        ([{"kind": "check", "name": "c", "check": "matches"}], "needs pattern"),
        ([{"kind": "check", "name": "c", "check": "matches", "pattern": "("}], "not a regular"),
        ([SHORT | {"name": "c", "json_schema": {"const": float("nan")}}], "holds NaN"),
        ([RIGHT | {"weight": 0}], "greater than 0"),
    ],
)
def test_an_unusable_rubric_is_refused(terms, cause):
    with pytest.raises(ValidationError, match=cause):
        Rubric(terms=terms)


def test_an_audit_term_that_was_ever_trained_on_is_not_independent():
    rubric = Rubric(terms=[RIGHT, SHORT | {"name": "brief", "role": "audit"}])
    earlier = Rubric(terms=[SHORT | {"name": "short"}])
    assert [term.name for term in rubric.independent_audits([])] == ["brief"]
    assert rubric.independent_audits([earlier]) == []
