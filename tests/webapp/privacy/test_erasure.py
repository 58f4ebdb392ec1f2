from datetime import timedelta

from django.utils import timezone

from tests.spans import chat, chat_span, deliver
from tests.webapp.furnishing import PRIVATE, tables_with
from tests.webapp.helpers import store, store_corrected, trace
from tests.webapp.privacy.erasing import erased
from tests.webapp.training.running import claimed_run
from webapp.privacy.models import Erasure
from webapp.privacy.tasks import apply_retention
from webapp.training.datasets import frozen_datasets


def test_an_erased_user_leaves_a_judges_examples(project, api):
    store(project, trace(id="hers", user_id="ada"), trace(id="his", user_id="bo"))
    examples = [
        {"conversation": text, "reply": "Hi", "verdict": "good", "trace_id": trace_id}
        for trace_id, text in (("hers", "I am Lovelace"), ("his", "I am Bo"))
    ]
    judge = {"kind": "judge", "criterion": "It is polite."}
    terms = [judge | {"name": "Plain"}, judge | {"name": "Shown", "examples": examples}]
    version = api.post("/rubrics", {"terms": terms}).json()["version"]
    assert erased(api, "ada")["state"] == "done"
    assert tables_with("Lovelace") == set()
    [_, shown] = api.get(f"/rubrics/{version}").json()["terms"]
    assert [example["trace_id"] for example in shown["examples"]] == ["his"]


def test_an_erased_user_leaves_the_schedules_filter(project, api):
    api.post("/schedule", {"filter": {"user": "user-ada"}}, "PUT")
    erased(api, "user-ada")
    assert tables_with("user-ada") == set()


def test_a_users_own_sessions_go_too_but_not_a_shared_one(project, api):
    people = [("ada", "own"), ("", "own"), ("ada", "default"), ("bo", "default"), ("", "default")]
    store(project, *(trace(id=n, user_id=u, session_id=s) for n, (u, s) in enumerate(people)))
    assert erased(api, "ada")["traces"] == 3
    assert sorted(record["id"] for record in api.traces()) == ["3", "4"]
    assert api.post("/erasures", {"user_id": " "}).status_code == 400


def test_a_run_that_holds_the_users_data_is_cancelled(project, api, settings, tmp_path):
    settings.HOME = tmp_path
    store_corrected(project, 20)
    store(project, trace(user_id="ada", split="train"), trace("Hi", user_id="bo", split="held-out"))
    frozen_datasets(run := claimed_run(project))
    assert erased(api, "bo")["cancelled_run"] is None
    assert erased(api, "ada")["cancelled_run"] == 1
    assert (api.get("/runs/1").json()["state"], run.folder.exists()) == ("cancelled", False)


def test_the_retention_period_deletes_only_older_traces_of_its_project(project, api, new_api):
    days = [(timezone.now() - timedelta(days=n)).isoformat() for n in (29, 31)]
    for sender in (api, other := new_api()):
        sender.post("/traces", [trace(id=n, timestamp=day) for n, day in enumerate(days)])
    assert api.post("/privacy", {"retention_days": 0}, "PUT").status_code == 422
    api.post("/privacy", {"retention_days": 30}, "PUT")
    for _ in range(2):
        apply_retention()
    Erasure.perform(project.erasures.get().pk)
    assert ([record["id"] for record in api.traces()], len(other.traces())) == (["0"], 2)
    assert project.audit_log.get(action="traces.expire").details["traces"] == 1


def test_adapters_are_listed_after_the_users_traces_have_expired(furnished, api):
    api.post("/comparisons", {"messages": chat(PRIVATE), "first": "a", "second": "b"})
    Erasure.perform(furnished.erasures.create(before=timezone.now()).pk)
    assert tables_with(PRIVATE) == set()
    assert sorted(erased(api, "user-ada")["adapters"]) == ["run-1", "run-1-warm-start"]
    assert erased(api, "somebody")["adapters"] == []


def test_records_of_a_user_with_a_like_id_stay(project, api):
    users = ["42", 42, "1420", "42 b", "-42"]
    api.post("/traces", [{"user_id": user, "messages": "order 42", "n": "42"} for user in users])
    deliver(api, [chat_span(n + 1, 1, [], more={"user.id": user}) for n, user in enumerate(users)])
    erased(api, "42")
    assert (project.refused.count(), project.originals.count()) == (3, 3)
