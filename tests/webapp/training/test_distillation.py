import pytest

from learning.clients.inference import reply_text
from learning.errors import UserError
from tests import tiny
from tests.webapp.helpers import store, trace
from tests.webapp.training.running import claimed_run, finished_run
from webapp.deployments.serving import ServedCandidate
from webapp.training.datasets import frozen_datasets

CALL = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}


def episode(name, *labels, **fields):
    """The assistant's turns are at 1 and 3."""
    messages = [
        {"role": "user", "content": name},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "found"},
        {"role": "assistant", "content": name},
    ]
    said = [{"source": "reviewer"} | label for label in labels]
    return {"messages": messages, "labels": said, "model": "big", "split": "train"} | fields


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        ("good", {"good": [1, 3]}),
        ("rubric", {"good": [1, 3], "wrong": [1], "late": [1]}),
        ("all", {"good": [1, 3], "wrong": [1, 3], "late": [1]}),
    ],
)
def test_a_teachers_turns_are_filtered(project, api, judge, keep, kept):
    api.post("/rubrics", {"terms": [{"kind": "judge", "name": "right", "criterion": "Right?"}]})
    good = {"verdict": "good"}
    store(
        project,
        episode("good", good),
        episode("wrong"),
        episode("late", {"verdict": "bad", "turn": 3}),
        episode("bad", {"verdict": "bad"}),
        episode("another's", good, model="small"),
        episode("held out", good, split="held-out"),
    )
    run = claimed_run(project, {"teacher": {"model": "big", "keep": keep}})
    found = {}
    for example in frozen_datasets(run).train.teacher_replies:
        found.setdefault(example.prompt.messages[0]["content"], []).append(example.prompt.turn)
    assert found == kept


def test_a_student_learns_from_unlabelled_traces_with_tool_calls(project, api):
    store(project, episode("dog"), *(trace(*pair, model="big") for pair in tiny.questions(80)))
    teacher = {"teacher": {"model": "big", "keep": "all"}}
    run = finished_run(project, teacher, steps=0, warm_start_epochs=10, warm_start_rate=3e-3)
    assert run.summary["supervised"] == run.summary["tasks"]
    assert "provider of big lets you" in api.get("/runs/1").json()["notices"][0]
    fresh = tiny.questions(10, start=100)
    asked = [{"messages": tiny.messages(text), "temperature": 0} for text, _ in fresh]
    assert [*map(reply_text, ServedCandidate.of(run.candidate).chat_all(asked))] == [
        kind for _, kind in fresh
    ]
    with pytest.raises(UserError, match="No reply of big in the training split is flagged good"):
        finished_run(project, {"teacher": {"model": "big"}})


def test_under_a_rubric_that_reads_only_text_a_tool_call_goes_by_its_conversation(project, api):
    api.post(
        "/rubrics",
        {"terms": [{"kind": "check", "name": "n", "check": "avoids", "pattern": "wrong"}]},
    )
    store(project, episode("fine"), episode("wrong"))
    run = claimed_run(project, {"teacher": {"model": "big", "keep": "rubric"}})
    kept = [reply.prompt.messages for reply in frozen_datasets(run).train.teacher_replies]
    assert [(own[0]["content"], len(own)) for own in kept] == [("fine", 1), ("fine", 3)]
