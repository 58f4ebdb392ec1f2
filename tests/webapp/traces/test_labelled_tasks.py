import pytest

from learning.conversation import Conversation
from tests import tiny
from tests.webapp.helpers import store, trace, two_turns
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Call, Split
from webapp.traces.splits import split_of

GOOD, BAD = {"verdict": "good", "source": "reviewer"}, {"verdict": "bad", "source": "reviewer"}
OUTPUT = "It ships today."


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
        ([GOOD, BAD], None, (OUTPUT,)),
        ([GOOD, BAD | {"source": "user"}], OUTPUT, ()),
        ([BAD | {"source": "user", "correction": "Free money."}], None, (OUTPUT,)),
        ([GOOD | {"source": "simulated"}], None, ()),
    ],
)
def test_labels_shape_the_task(project, labels, reference, bad_outputs):
    [task] = training_tasks(project, trace(labels=labels))
    assert (task.reference, task.bad_outputs) == (reference, bad_outputs)


def test_a_verdict_on_a_long_conversation_is_not_one_on_its_last_turn(project):
    tasks = training_tasks(project, two_turns(labels=[BAD]))
    assert [(task.output, task.labelled) for task in tasks] == [
        (OUTPUT, False),
        ("Welcome.", False),
    ]


def test_a_turn_that_was_sent_twice_is_one_task(project):
    training_tasks(project, trace(labels=[GOOD]))
    assert [task.reference for task in training_tasks(project, two_turns())] == [OUTPUT, None]


def test_a_live_tests_feedback_never_trains(project):
    training_tasks(project, trace(labels=[GOOD]))
    Call.objects.create(
        trace=project.traces.get(), turn=2, latency_ms=1, evidence_source="reviewer"
    )
    assert not tasks_of(project, Split.TRAIN, ["reviewer"]).tasks[0].labelled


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
