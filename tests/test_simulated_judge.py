import json

import pytest

from benchmarks.simulated_judge import SimulatedJudge, field_f1
from learning.rewards.group_question import GroupQuestion
from learning.rewards.judge_client import Judge
from learning.rewards.judge_replies import JudgeReply
from learning.rewards.terms import RankTerm
from learning.types import Prompt, Task
from webapp.demo.data import LabelledText


@pytest.mark.parametrize(
    ("reply", "label", "f1"),
    [
        ('{"b": 2,"a": 1}', '{"a": 1, "b": 2}', 1),
        ('{"a": 1}', '{"a": 1, "b": 2}', 2 / 3),
        ('{"a": 1, "b": 3}', '{"a": 1, "b": 2}', 0.5),
        ('{"a": 1', '{"a": 1}', 0),
        ("fruit ", "fruit", 1),
        ("fruits", "fruit", 0),
    ],
)
def test_replies_are_scored_by_field_f1(reply, label, f1):
    assert field_f1(reply, label) == f1


def test_a_fifth_of_the_scores_are_random_and_the_same_each_time():
    judge = SimulatedJudge([LabelledText("pear", "fruit")])
    task = Task("t", Prompt.of([{"role": "user", "content": "pear"}]))
    replies = [f"wrong {number}" for number in range(500)]
    term = RankTerm(name="r", criterion="Right?")
    request = GroupQuestion.of(Judge("", "m"), [term], task, replies).request

    response = judge.answer(request)
    ranking = json.loads(response["choices"][0]["message"]["content"])
    assert 75 < sum(ranking[f"r{number}"] > 0 for number in range(1, 501)) < 125
    assert (judge.answer(request), judge.calls) == (response, 2)


def test_a_question_that_is_no_ranking_is_refused_and_counted():
    judge = SimulatedJudge([])
    response = judge.answer({"messages": [{"role": "user", "content": '{"notes": ["Rude."]}'}]})
    assert "only ranks" in JudgeReply.of(response).refusal
    assert judge.calls == 1
