from tests import tiny
from webapp.deployments.actions import publish_adapter
from webapp.traces.ingest import ingest


def trace(text="Where is it?", reply="It ships today.", **fields):
    return {"messages": tiny.messages(text, reply), **fields}


def two_turns(**fields):
    later = [{"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "Welcome."}]
    return {"messages": trace()["messages"] + later, **fields}


def store(project, *records):
    receipt = ingest(project=project, records=records, trusted=True)
    assert receipt.rejected == []
    return [project.traces.get(external_id=external_id) for external_id in receipt.ids]


def store_corrected(project, count, source="reviewer"):
    """The tiny task's questions, each with a wrong reply and its correction."""
    records = [
        trace(text, "?", id=text, labels=[{"verdict": "bad", "correction": kind, "source": source}])
        for text, kind in tiny.questions(count)
    ]
    return store(project, *records)


def candidate(project, name, files):
    lineage = {"rubric_version": 1, "task_ids": [], "taught": [], "config": {}, "seed": 0}
    parent = project.candidates.get(name="base")
    return publish_adapter(name=name, files=files, parent=parent, **lineage)
