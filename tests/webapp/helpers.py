from django.db import transaction

from learning.formats.detect import read_json
from tests import tiny
from webapp.datasets.gathering import GatherOptions, gather
from webapp.deployments.actions import publish_adapter
from webapp.projects.actions import set_preferences
from webapp.releases.actions import open_release
from webapp.releases.rule import ReleaseRule, preferences_of
from webapp.releases.status import Status
from webapp.releases.transitions import change_status
from webapp.traces.ingest import ingest
from webapp.traces.models import Split


def trace(text="Where is it?", reply="It ships today.", **fields):
    return {"messages": tiny.messages(text, reply), **fields}


def two_turns(**fields):
    later = [{"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "Welcome."}]
    return {"messages": trace()["messages"] + later, **fields}


def store(project, *records):
    entries = [entry for record in records for entry in read_json(record)]
    outcomes = ingest(project=project, entries=entries, via="test")
    assert [outcome.error for outcome in outcomes if outcome.error] == []
    return [project.traces.get(pk=outcome.draft.pk) for outcome in outcomes]


def store_corrected(project, count, source="reviewer"):
    """The tiny task's questions, each with a wrong reply and its correction."""
    records = [
        trace(text, "?", id=text, labels=[{"verdict": "bad", "correction": kind, "source": source}])
        for text, kind in tiny.questions(count)
    ]
    return store(project, *records)


def tasks_of(project, split, sources, **options):
    return gather(project, Split(split), GatherOptions(sources=sources, **options))


def candidate(project, name, files):
    lineage = {"rubric_version": 1, "task_ids": [], "sft_example_ids": [], "config": {}, "seed": 0}
    parent = project.candidates.get(name="base")
    return publish_adapter(name=name, files=files, parent=parent, **lineage)


def set_rule(project, **rule):
    """What is left out has the API's default: every user is enrolled, and a first rating counts."""
    preferences = preferences_of(project).model_copy(update={"release_rule": ReleaseRule(**rule)})
    set_preferences(project=project, preferences=preferences, actor="test")


def go_live(project, challenger="new", status=Status.LIVE, **rule):
    """Past the offline stage."""
    set_rule(project, **rule)
    release = open_release(challenger=project.candidates.get(name=challenger), actor="test")
    project.releases.filter(pk=release.pk).update(salt=f"fixed {release.number}")
    with transaction.atomic():
        change_status(release, [Status.OFFLINE], status, "Skipped.")
    return release
