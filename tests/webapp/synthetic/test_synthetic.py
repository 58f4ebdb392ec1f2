import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from learning.datasets.synthetic import MAX_PASSAGE_CHARACTERS, passages_of
from tests import tiny, tiny_agent
from tests.webapp.helpers import store, trace
from tests.webapp.training.running import claimed_run
from webapp.privacy.models import Erasure
from webapp.releases.offline import held_out
from webapp.synthetic.models import GenerationJob
from webapp.training.datasets import gather_datasets

HELD_OUT = "Where has my parcel got to?"
WRITTEN = {
    "Is my dog allowed on the train?": "animal",
    "Is my dog allowed on the train ?!": "animal",
    "Where did my parcel get to?": "fruit",
    "How do I bake a pear tart?": "never said",
}


@pytest.fixture
def writer(labelled, judge, provider, api):
    store(labelled, trace(HELD_OUT, split="held-out"))
    judge.answer = lambda data: {
        "tasks": [{"question": q, "answer": a} for q, a in WRITTEN.items()]
    }
    provider.alternating = True
    return judge


def write(api, **asked):
    GenerationJob.perform(
        pk := api.post("/writings", {"candidate": "paid", "count": 4} | asked).json()["id"]
    )
    return api.get(f"/writings/{pk}").json()


def test_only_new_tasks_that_are_sometimes_solved_train_and_none_is_evidence(labelled, api, writer):
    counts = {"written": 4, "duplicates": 1, "near_held_out": 1, "never_solved": 1, "kept": 1}
    assert write(api)["findings"] == counts | {"failed_requests": 0}
    [task] = api.get("/synthetic-tasks").json()["items"]
    assert (task["synthetic"], task["solved"], task["messages"]) == (
        True,
        0.5,
        tiny.messages([*WRITTEN][0]),
    )
    assert write(api)["findings"]["duplicates"] == 2

    run = claimed_run(labelled)
    material = gather_datasets(run)
    [made] = [task for task in material.train.tasks if task.synthetic]
    assert (
        made.reference.text,
        made.id in [example.id for example in material.training_data(run).examples],
    ) == ("animal", False)
    assert not any(task.synthetic for task in held_out.choose_tasks(labelled, [], "", True).tasks)
    api.post(f"/synthetic-tasks/{task['id']}", {"verdict": "rejected"}, "PUT")
    assert not any(task.synthetic for task in gather_datasets(run).train.tasks)
    api.post(f"/synthetic-tasks/{task['id']}", {"verdict": "accepted", "reference": "pet"}, "PUT")
    assert gather_datasets(run).train.tasks[-1].reference.text == "pet"
    labelled.synthetic_tasks.update(tools=tiny_agent.TOOLS)
    for enabled in (False, True):
        api.post("/environment", {"enabled": enabled}, "PUT")
        assert any(task.synthetic for task in gather_datasets(run).train.tasks) == enabled
    store(labelled, trace("Is my dog allowed on a train?", split="held-out"))
    assert not any(task.synthetic for task in gather_datasets(run).train.tasks)

    run.cancel()
    labelled.traces.filter(external_id=task["trace_id"]).update(user_id="ada")
    Erasure.perform(api.post("/erasures", {"user_id": "ada"}).json()["id"])
    assert not labelled.synthetic_tasks.exists()


def test_no_held_out_task_reaches_the_writer(labelled, api, writer):
    write(api, count=120)
    write(api, document="Dogs ride free.")
    sent = [request.body.decode() for request in writer.requests]
    assert (len(sent), sum("A note from train." in request for request in sent)) == (31, 30)
    assert not any(
        word in request for request in sent for word in ("held-out", "validation", "parcel")
    )


def test_a_document_is_uploaded_and_is_not_kept(labelled, api, writer, signed_in):
    def upload(data):
        file = SimpleUploadedFile("rules.md", data)
        return admin.post("/p/shop/synthetic/write/", {"count": 4, "file": file})

    admin = signed_in("admin")
    assert "must be plain text" in upload(b"%PDF-1.7").text
    assert "has no text" in upload(b" \n").text
    assert upload("Caf\xe9 rules: pets ride free.".encode("cp1252")).status_code == 302
    labelled.generationjobs.update(candidate=labelled.candidates.get(name="paid"))
    GenerationJob.perform(labelled.generationjobs.get().pk)
    task = labelled.synthetic_tasks.get()
    assert task.messages[-1]["content"] == f"Café rules: pets ride free.\n\n{task.question}"
    assert labelled.generationjobs.get().document == ""
    admin.post(f"/p/shop/synthetic/{task.pk}/", {"verdict": "accepted", "reference": "pet"})
    assert all(
        text in admin.get("/p/shop/synthetic/").text for text in ("rules.md", ">accepted<", ">pet<")
    )


def test_a_writer_that_gives_nothing_is_an_error(labelled, api, writer):
    writer.answer = lambda data: "Sorry."
    assert "wrote no task" in write(api)["error"]


def test_passages_lose_no_word():
    text = "\n\n".join(f"Paragraph {n}: " + "word " * (n * 37 % 600) for n in range(30))
    passages = passages_of(text)
    assert (" ".join(passages).split(), max(map(len, passages)) <= MAX_PASSAGE_CHARACTERS) == (
        text.split(),
        True,
    )
