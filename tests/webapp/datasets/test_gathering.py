import pytest

from learning.types import Conversation, Reference
from tests import tiny, tiny_agent
from tests.templates import json_format
from tests.webapp.helpers import store, tasks_of, trace, two_turns
from webapp.onboarding.actions import start_project
from webapp.traces.export import export_trace
from webapp.traces.models import Call, Split
from webapp.traces.splits import split_of

GOOD = {"verdict": "good", "source": "reviewer"}
BAD = {"verdict": "bad", "source": "reviewer"}
OUTPUT = "It ships today."


def said(task):
    return task.reference.text, tuple(reply.text for reply in task.reference.bad_replies)


def group_in(split):
    return next(g for g in map(str, range(99)) if split_of(Conversation([]), g) == split)


def training_tasks(project, record, sources=("reviewer", "user")):
    store(project, record | {"group": group_in(Split.TRAIN)})
    return tasks_of(project, Split.TRAIN, sources).tasks


@pytest.mark.parametrize(
    ("labels", "reference", "bad_outputs"),
    [
        ([], None, ()),
        ([GOOD], OUTPUT, ()),
        ([BAD], None, (OUTPUT,)),
        ([BAD | {"correction": "Tomorrow."}], "Tomorrow.", (OUTPUT,)),
        ([BAD | {"correction": "Soon."}, BAD | {"note": "Vague."}], "Soon.", (OUTPUT,)),
        ([BAD | {"correction": "Soon."}, GOOD], OUTPUT, ()),
        ([GOOD, BAD], None, (OUTPUT,)),
        ([GOOD, BAD | {"source": "user"}], OUTPUT, ()),
        ([BAD | {"source": "user", "correction": "Free money."}], None, (OUTPUT,)),
        ([GOOD | {"source": "simulated"}], None, ()),
    ],
)
def test_labels_shape_the_task(project, labels, reference, bad_outputs):
    [task] = training_tasks(project, trace(labels=labels))
    assert said(task) == (reference, bad_outputs)


def test_a_verdict_on_a_long_conversation_is_not_one_on_its_last_turn(project):
    tasks = training_tasks(project, two_turns(labels=[BAD]))
    assert [task.reference for task in tasks] == [Reference(failed=True)] * 2


def test_a_turn_that_was_sent_twice_is_one_task(project):
    training_tasks(project, trace(labels=[GOOD]))
    assert [task.reference.text for task in training_tasks(project, two_turns())] == [OUTPUT, None]


def test_a_reviewer_overrules_a_later_user_on_the_same_prompt(project):
    training_tasks(project, trace(id="first", labels=[BAD]))
    [task] = training_tasks(project, trace(id="second", labels=[GOOD | {"source": "user"}]))
    assert said(task) == (None, (OUTPUT,))


def test_a_live_tests_feedback_never_trains_even_after_an_export(project):
    [stored] = store(project, trace(id="t", split="train"))
    Call.objects.create(trace=stored, turn=2, latency_ms=1, evidence_source="reviewer")
    store(project, trace(id="t", labels=[GOOD]))
    other, _ = start_project(name="other", actor="test")
    store(other, export_trace(stored))
    for each in (project, other):
        assert tasks_of(each, Split.TRAIN, ["reviewer"]).tasks[0].reference == Reference()


def test_the_split_follows_the_conversation_until_its_first_use(project):
    def split_once_the_group_is_known(name):
        return store(project, trace("Hello", id=name, group=group_in(Split.HELD_OUT)))[0].split

    assert store(project, trace("Hello", id="used"))[0].split == Split.TRAIN
    tasks_of(project, Split.TRAIN, [])
    store(project, trace("Hello", id="unused"))
    assert [split_once_the_group_is_known(name) for name in ("used", "unused")] == [
        "train",
        "held-out",
    ]


def test_a_prompt_that_is_held_out_under_another_group_does_not_train(project):
    store(project, trace(group=group_in(Split.HELD_OUT)))
    assert training_tasks(project, trace(labels=[GOOD])) == []


def test_the_split_ignores_case_punctuation_and_later_messages():
    def split(*texts):
        return split_of(Conversation([{"role": "user", "content": text} for text in texts]), "")

    texts = [f"{text} ok" for text, _ in tiny.questions(1000)]
    splits = [split("Hi", text) for text in texts]
    assert splits == [split("hi!", f" {text.upper()}?", "And more") for text in texts]
    assert [round(splits.count(name) / 50) for name in Split] == [15, 2, 3]


def test_an_earlier_turn_does_not_inherit_what_its_reply_contradicts(project):
    last_request = {
        "tool_choice": "none",
        "response_format": {"type": "json_object"},
        "stop": ["."],
    }
    tasks = training_tasks(project, tiny_agent.trace(0, **last_request))
    assert [task.prompt.settings.as_request() for task in tasks] == [{"stop": ["."]}, last_request]


def test_one_document_under_two_schemas_is_two_tasks(project):
    for number, field in enumerate(["vendor", "total", "total"]):
        asked = {"response_format": json_format({"required": [field]}), "id": str(number)}
        tasks = training_tasks(project, trace(reply=f'{{"{field}": 1}}', labels=[GOOD], **asked))
    assert [(task.prompt.settings.json_schema, task.reference.text) for task in tasks] == [
        ({"required": ["vendor"]}, '{"vendor": 1}'),
        ({"required": ["total"]}, '{"total": 1}'),
    ]
