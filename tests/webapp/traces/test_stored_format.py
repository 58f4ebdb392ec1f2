"""Databases and adapters hold these hashes, so a change to one needs a migration."""

from tests.attempts import REFUND, failing
from tests.webapp.helpers import store, tasks_of, trace
from webapp.projects.models import Project
from webapp.traces.records import record_of
from webapp.traces.search_terms import terms_of


def test_stored_hashes_do_not_change(db):
    project = Project.objects.create(pk=10**6, name="pinned")
    [stored] = store(project, trace(labels=[{"verdict": "good"}]))
    dataset = tasks_of(project, stored.split, ["user"])
    [task] = dataset.tasks
    assert {
        "trace": stored.external_id,
        "split": stored.split,
        "lookups": [lookup.key for lookup in stored.lookups.all()],
        "terms": terms_of(record_of(stored), stored.split).split(),
        "policy": stored.prompt_version,
        "label": stored.labels.get().external_id,
        "task": task.id,
        "lesson": dataset.demonstrations[0].content_id,
    } == {
        "trace": "69e09d553d982ae3dd4b9b3dc859fac1",
        "split": "train",
        "lookups": [2553372239018756999],
        "terms": ["where", "is", "it", "it", "ships", "today", "§48a456e713b5f486"],
        "policy": "b3bd10af0ec1",
        "label": "bbcd2ec1f05268ef318c1d19f58f8d93",
        "task": "5017d860b0dc8aeb65c9e1956a7935eb",
        "lesson": "29c586e010a114b3",
    }


def test_the_lesson_id_of_a_corrected_call_does_not_change(project):
    call = {"name": REFUND.name, "arguments": REFUND.arguments}
    label = {"verdict": "bad", "source": "reviewer", "turn": 3, "corrected_call": call}
    store(project, failing(labels=[label]))
    [lesson] = tasks_of(project, "train", ["reviewer"]).demonstrations
    assert lesson.content_id == "ce6b93b5a696429b"
