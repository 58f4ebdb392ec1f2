import pytest

from tests.webapp.helpers import store, trace
from webapp.traces.models import BulkJob, Label


@pytest.fixture
def tagged(project):
    return store(project, *(trace(f"q{n}", id=f"t{n}", tags=[f"tag{n % 2}"]) for n in range(4)))


def act_on_all(api, **body):
    job = api.post("/bulk-actions", body).json()
    BulkJob.perform(job["id"])
    return api.get(f"/bulk-actions/{job['id']}").json()


def test_a_queue_is_created_worked_closed_and_reopened(project, api, tagged):
    body = {"name": "odd", "filter": {"tag": ["tag1"]}, "overlap_percent": 10}
    queue = api.post("/queues", body).json()
    assert (queue["left"], queue["overlap_percent"], queue["default"]) == (2, 10, False)
    assert api.post("/queues", body).status_code == 409
    refusal = api.post("/queues", {"name": "x", "random_percent": 1}).json()["error"]
    assert refusal.startswith("random_percent: Ensure this value is greater than or equal to 5")

    route = f"/queues/{queue['id']}"
    [item] = api.post(f"{route}/items", {}).json()["items"]
    api.post(f"/queue-items/{item['id']}/answer", {"verdict": "good"})
    assert api.post(f"/queue-items/{item['id']}/undo").json()["state"] == "reserved"
    assert not project.labels.exists()

    assert [api.post(f"{route}/close").json()["closed"] for _ in range(2)] == [True, True]
    assert [row["name"] for row in api.get("/queues", closed=True).json()["items"]] == ["odd"]
    assert api.post(f"{route}/reopen").json()["closed"] is False
    actions = [entry["action"] for entry in api.get("/audit-log", action="queue").json()["items"]]
    assert actions == ["queue.reopen", "queue.close", "queue.create"]


def test_bulk_flags_are_added_and_withdrawn(project, api, tagged):
    job = act_on_all(api, action="bad", text="Rude.", filter={"tag": ["tag0"]})
    assert (job["state"], job["traces"]) == ("done", 2)
    assert {item["id"] for item in api.traces(label="bad")} == {"t0", "t2"}
    assert api.post(f"/bulk-actions/{job['id']}/withdraw").json() == {"withdrawn": 2}
    assert not project.labels.exists()


def test_a_bulk_deletion_spares_later_traces_and_can_be_cancelled(project, api, tagged):
    body = {"action": "delete", "all_traces": True}
    cancelled = api.post("/bulk-actions", body).json()
    assert api.post(f"/bulk-actions/{cancelled['id']}/cancel").json()["state"] == "cancelled"

    job = api.post("/bulk-actions", body).json()
    store(project, trace(id="later"))
    BulkJob.perform(job["id"])
    assert [item["id"] for item in api.traces()] == ["later"]
    assert [row["traces"] for row in api.get("/bulk-actions").json()["items"]] == [4, 0]


def test_an_idempotency_key_makes_one_job_in_each_project(api, new_api):
    body = {"action": "tag", "text": "x", "all_traces": True, "idempotency_key": "nightly"}
    first, repeat, other = [
        client.post("/bulk-actions", body).json()["id"] for client in (api, api, new_api())
    ]
    assert first == repeat != other


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({}, "give either a filter or all_traces"),
        ({"tags": ["tag0"]}, "a filter has no field 'tags'"),
        ({"user": "", "split": "train"}, "the filter's 'user' is empty"),
        ({"tag": [], "split": "train"}, "the filter's 'tag' is empty"),
        ({"until": None, "split": "train"}, "the filter's 'until' is empty"),
        ({"q": " "}, "the filter's 'q' is empty"),
    ],
)
def test_a_slip_in_a_filter_deletes_nothing(project, api, conditions, cause):
    response = api.post("/bulk-actions", {"action": "delete", "filter": conditions})
    assert cause in response.json()["error"]
    assert not project.bulk_jobs.exists()


def test_a_label_is_withdrawn_unless_it_is_a_live_tests_evidence(project, api, tagged):
    for trace_id in ("t0", "t1", "absent"):
        api.post("/feedback", {"id": trace_id, "trace_id": trace_id, "verdict": "bad"})
    Label.objects.filter(external_id="t1").update(evidence=True)

    ids = ("t0", "t0", "t1", "absent", "unknown")
    statuses = [api.post("/labels/withdraw", {"id": label}).status_code for label in ids]
    assert statuses == [200, 200, 409, 409, 404]
    assert {label.external_id for label in project.labels.all()} == {"t1", "absent"}


def test_a_dispute_is_settled_and_opened_again(project, api, reviewer):
    store(project, trace())
    queue = project.queues.create(name="Q", random_percent=0, overlap_percent=100)
    reviewer("ada").work(queue, lambda _: "good")
    reviewer("bob").work(queue, lambda _: "bad")
    [dispute] = api.get("/disputes").json()["items"]
    route = f"/disputes/{dispute['id']}"
    adas_item = dispute["answers"][0]["item"]

    assert api.post(route, {"winner": 0}, "PUT").status_code == 409
    assert api.post(route, {"winner": adas_item}, "PUT").json()["winner"] == adas_item
    assert project.labels.get().author == "ada"
    assert api.post(route, {"winner": None}, "PUT").json() == dispute
    assert project.labels.count() == 2


def test_labels_of_an_older_prompt_are_redone(project, api):
    def under(prompt, count, **fields):
        system = {"role": "system", "content": prompt}
        return [
            {"messages": [system, *trace(f"q{n}")["messages"][1:]], **fields} for n in range(count)
        ]

    store(project, *under("Be brief.", 2, labels=[{"verdict": "good", "source": "reviewer"}]))
    store(project, *under("Never refund anything.", 50))
    [change] = api.get("/prompt-changes").json()["items"]
    assert (change["labels"], change["new_prompt"]) == (2, "Never refund anything.")

    decision = {"family": change["family"], "choice": "redo"}
    assert api.post("/prompt-changes/decide", decision).json()["queue"] == project.queues.get().pk
    assert not project.labels.exists()


def test_pairs_are_gathered_once(project, api):
    store(project, trace(reply="Today."), trace(reply="Tomorrow."))
    assert [api.post("/comparisons/gather").json()["added"] for _ in range(2)] == [1, 0]
