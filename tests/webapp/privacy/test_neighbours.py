"""Deleting one trace takes all of it, and nothing of the traces beside it."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from tests.webapp.furnishing import tables_with
from tests.webapp.helpers import store, trace
from tests.webapp.privacy.erasing import erased
from tests.webapp.traces.agent_calls import conversation, logged_calls, send_each
from webapp.privacy.models import Erasure
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Call, Lookup, Original, Split
from webapp.traces.originals import read_originals


def expire(project, **which):
    """Make some traces old, and delete them as the retention period does."""
    now = timezone.now()
    project.traces.update(timestamp=now)
    project.traces.filter(**which).update(timestamp=now - timedelta(days=40))
    job = project.erasures.create(author="test", before=now - timedelta(days=30))
    Erasure.perform(job.pk)


def records_as_sent(project):
    rows = project.originals.order_by("pk")
    return [json.loads(raw.data) for _, raw in read_originals(rows)]


@pytest.mark.parametrize("way", ["erasure", "retention"])
def test_a_conversation_sent_call_by_call_goes_whole_and_spares_its_neighbour(project, api, way):
    hers = logged_calls(conversation(4, "harpsichord"), "a", request={"user": "ada"})
    his = logged_calls(conversation(4, "bicycle"), "b", request={"user": "bo"})
    for pair in zip(hers[:3], his[:3], strict=True):
        send_each(project, pair)
    assert project.originals.filter(depth__gt=0).count() == 4

    if way == "erasure":
        assert erased(api, "ada")["traces"] == 1
    else:
        expire(project, user_id="ada")
    assert tables_with("harpsichord") == set()
    kept = project.traces.get()
    for model in (Original, Call, Lookup):
        assert not model.objects.exclude(trace=kept).exists()

    # This process still remembers the end of each conversation.
    send_each(project, [his[3], hers[3]])
    assert records_as_sent(project) == [*his, hers[3]]
    assert project.traces.get(user_id="bo").messages == conversation(4, "bicycle")


def test_retention_keeps_what_a_judge_said_of_newer_traces(furnished, project, api):
    term = {"kind": "judge", "name": "Polite", "criterion": "It is polite."}
    api.post("/rubrics", {"terms": [term]})
    project.runs.update(rubric_version=current_rubric(project))
    store(project, trace(id="old", labels=[{"verdict": "good"}]), trace("Later?", id="new"))
    project.traces.filter(external_id="old").update(split=Split.TRAIN, split_fixed=True)
    score = {"term": "Polite", "value": 1.0, "reason": "It says please."}
    groups = [{"trace_id": "new", "rollouts": [{"scores": [score]}]}]
    step = project.runs.get().groups.create(step=99, groups=groups)

    expire(project, external_id="old")
    step.refresh_from_db()
    assert not project.traces.filter(external_id="old").exists()
    assert step.groups == groups
