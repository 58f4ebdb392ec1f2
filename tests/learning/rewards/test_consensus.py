import pytest

from learning.rewards.consensus import score_consensus
from learning.rewards.grader import Grader
from learning.types import Answer, Prompt, Reply, Task
from learning.types.tool_calls import ToolCall
from tests.learning.rewards.test_grounding import CONSENSUS, as_reply

QUESTION = "Book a table in Paris for two"
TASK = Task("t", Prompt.of([{"role": "user", "content": QUESTION}]))


def scores(*replies_and_counts):
    answers = [Answer(TASK, as_reply(reply), count=count) for reply, count in replies_and_counts]
    return [score.value for score in score_consensus(answers)]


def test_each_field_is_voted_on_by_itself_and_by_count():
    assert scores(
        ({"city": "Paris", "guests": 3}, 3),
        ({"city": "Rome", "guests": 2}, 3),
        ({"guests": 2.0, "city": "Paris"}, 1),
    ) == [0.875, 0.875, 1]


def test_an_absent_field_is_a_vote():
    short = {"city": "Paris"}
    long = short | {"guests": 2}
    assert scores((short, 3), (long, 1)) == [1, 0.625]
    assert scores((short, 1), (long, 3)) == [0.5, 1]


@pytest.mark.parametrize("fields", [[{"guests": 1}, {"guests": 2}], [{"day": 1}, {"hour": 2}]])
def test_leaving_out_what_the_others_disagree_on_does_not_win(fields):
    short = {"city": "Paris"}
    omitting, *others = scores((short, 3), (short | fields[0], 2), (short | fields[1], 2))
    assert omitting < min(others)


@pytest.mark.parametrize("cheat", ["", "...", {}, {"city": None}, QUESTION, {"city": QUESTION}])
def test_an_empty_or_copied_reply_loses_even_as_the_majority(cheat):
    assert scores((cheat, 7), ({"city": "Paris"}, 1)) == [0, 1]


def test_labels_and_calls_are_voted_on():
    assert scores(("booking", 4), ("weather", 1)) == [1, 0.25]
    calls = (ToolCall("book", {"city": "Paris"}), ToolCall("find", {}))
    replies = [Reply(calls=calls), Reply(calls=calls[::-1]), Reply(calls=calls[1:])]
    results = score_consensus([Answer(TASK, reply) for reply in replies])
    assert [score.value for score in results] == [1, 1, 1 / 3]


def test_only_groups_are_scored():
    group = [Answer(TASK, Reply("yes")), Answer(TASK, Reply("yes"))]
    alone = Answer(Task("other", TASK.prompt), Reply("no"))
    grader = Grader(CONSENSUS)
    assert [grade.reward for grade in grader.grade([group[0], alone, group[1]])] == [1, None, 1]
    assert [grade.reward for grade in grader.grade(group, ranked=False)] == [None, None]
