import re
import uuid
from html import unescape

import pytest

from learning.datasets.coverage import (
    EXPLANATIONS,
    CoverageLedger,
    Reason,
    TaskUsage,
    measure_coverage,
)
from learning.errors import UserError
from tests import tiny
from tests.webapp.helpers import store, trace
from tests.webapp.training.running import claimed_run, finished_run
from webapp.traces.models import BulkJob
from webapp.training.coverage import store_coverage
from webapp.training.datasets import gather_datasets
from webapp.training.left_out_lists import RUNS_WITH_LISTS
from webapp.training.models import Forecast, Run
from webapp.training.trainer import run_forecast, run_training

THUMB = {"verdict": "good", "source": "user"}
SWITCH = 'action="/p/shop/runs/thumbs/"'


@pytest.fixture
def traffic(project):
    """Eight corrected traces, two with an end user's thumb, and one that is long."""
    corrected = {"verdict": "bad", "source": "reviewer"}
    records = [
        trace(text, "?", labels=[corrected | {"correction": kind}])
        for text, kind in tiny.questions(8)
    ]
    records += [trace(f"cat {n}", id=f"thumb-{n}", labels=[THUMB]) for n in range(2)]
    records.append(trace("dog " * 100, id="long"))
    return store(project, *(record | {"split": "train"} for record in records))


def words_of(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page.text)).split())


def listed(page):
    return [stored.external_id for stored in page.context["traces"]]


def leave_out(job, keys, kind="traces"):
    ledger = CoverageLedger()
    ledger.leave_out(kind, Reason.OLD, keys)
    store_coverage(job=job, coverage=measure_coverage(ledger, TaskUsage((), (), {})))


def forecast_leaving_out(api, keys, **body):
    job = Forecast.claim(api.post("/forecasts", body).json()["id"])
    leave_out(job, keys)
    return f"forecast-{job.pk}-traces-old"


def test_a_run_shows_each_reason_with_its_remedy_and_its_traces(project, api, traffic, signed_in):
    finished_run(project, steps=1, group_size=2, max_prompt_tokens=50)
    coverage = api.get("/runs/1").json()["coverage"]
    assert (coverage["traces"], coverage["labels"]) == (
        {"total": 11, "used": 10},
        {"total": 10, "used": 8},
    )
    too_long, thumbs = coverage["left_out"]
    assert thumbs == {
        "reason": "End users' thumbs do not train.",
        "count": 2,
        "of": "labels",
        "code": "user_off",
        "remedy": "In Settings, tick “End users” under “Train on labels from”.",
        "query": "saved_list=run-1-labels-user_off",
        "all_listed": True,
    }
    found = api.get(f"/traces?{thumbs['query']}").json()["items"]
    assert [item["id"] for item in found] == ["thumb-1", "thumb-0"]

    viewer = signed_in("viewer")
    page = viewer.get("/p/shop/runs/1/")
    assert "Traces used 10 of 11 Labels used 8 of 10" in words_of(page)
    assert f"1 trace {too_long['reason']} {too_long['remedy']} See the traces" in words_of(page)
    links = re.findall(r'href="([^"]*saved_list=[^"]*)"', page.text)
    lists = [viewer.get(link) for link in links]
    assert [*map(listed, lists)] == [["long"], ["thumb-1", "thumb-0"]]
    assert f"These traces were left out by run 1. {too_long['reason']}" in words_of(lists[0])


def test_the_funnel_is_shown_when_nothing_could_be_used(project, api, traffic, signed_in):
    admin = signed_in("admin")
    form = {"keep": "good", "tag": "no-such-tag"}
    job = admin.post("/p/shop/runs/new/", form | {"check": 1}).context["job"]
    admin_sees = [f"/p/shop/runs/forecasts/{job.pk}/", "/p/shop/runs/1/"]
    with pytest.raises(UserError, match="No trace gives a training task"):
        run_forecast(Forecast.claim(job.pk))
    admin.post("/p/shop/runs/new/", form)
    with pytest.raises(UserError, match="No trace gives a training task"):
        run_training(Run.claim(project.runs.get().pk))
    for jobs in (project.forecasts, project.runs):
        jobs.update(state="failed")
    for address in admin_sees:
        words = words_of(admin.get(address))
        assert "Traces used 0 of 11 Labels used 0 of 10 11 traces Outside the run's filter" in words


def test_an_older_run_has_no_coverage(project, api, traffic, signed_in):
    claimed_run(project)
    project.runs.update(state="done")
    assert api.get("/runs/1").json()["coverage"] is None
    assert "before coverage was recorded" in signed_in("viewer").get("/p/shop/runs/1/").text


def test_a_list_can_be_searched_paged_exported_flagged_and_queued(project, api, traffic, signed_in):
    leave_out(claimed_run(project), [stored.pk for stored in traffic[-4:]])
    project.traces.filter(pk=traffic[-4].pk).delete()
    query = {"saved_list": "run-1-traces-old"}
    first = api.get("/traces", limit=2, **query).json()
    second = api.get("/traces", limit=2, cursor=first["next_cursor"], **query).json()
    assert [item["id"] for item in first["items"] + second["items"]] == [
        "long",
        "thumb-1",
        "thumb-0",
    ]
    assert len(api.export(**query).splitlines()) == 3

    reviewer = signed_in("reviewer")
    page = reviewer.get("/p/shop/", query | {"q": "dog"})
    assert listed(page) == ["long"]
    assert 'name="saved_list" value="run-1-traces-old"' in page.text
    flag = {"action": "bad", "token": uuid.uuid4(), "newest": traffic[-1].pk}
    reviewer.post("/p/shop/traces/bulk/?saved_list=run-1-traces-old", flag)
    BulkJob.perform(project.bulk_jobs.get().pk)
    assert project.bulk_jobs.get().done == 3
    assert reviewer.get("/p/shop/review/", query).context["trace_filter"] == query


def test_another_project_cannot_name_the_list(project, traffic, new_api):
    leave_out(claimed_run(project), [traffic[0].pk])
    assert new_api().get("/traces", saved_list="run-1-traces-old").status_code == 400


@pytest.mark.parametrize(
    ("kind", "shortfall"),
    [
        ("traces", "Only the first 5,000 of 6,000 traces are listed."),
        ("labels", "Only the traces of the first 5,000 of 6,000 labels are listed."),
    ],
)
def test_a_list_says_when_it_is_cut_short(project, api, traffic, signed_in, kind, shortfall):
    leave_out(claimed_run(project), range(6000), kind)
    [row] = api.get("/runs/1").json()["coverage"]["left_out"]
    assert (row["count"], row["all_listed"]) == (6000, False)
    assert project.runs.get().coverage["left_out"] == [
        {"kind": kind, "reason": "old", "count": 6000}
    ]
    viewer = signed_in("viewer")
    for address in ("/p/shop/runs/1/", f"/p/shop/?{row['query']}"):
        assert shortfall in viewer.get(address).text


def test_a_replaced_forecasts_list_is_said_to_be_gone(project, api, traffic, signed_in):
    name = forecast_leaving_out(api, [traffic[0].pk])
    forecast_leaving_out(api, [traffic[1].pk])
    gone = f"The list {name} no longer exists."
    admin = signed_in("admin")
    for address in ("/p/shop/", "/p/shop/traces/bulk/", "/p/shop/traces/export/"):
        assert gone in admin.get(address, {"saved_list": name}, follow=True).text
    assert gone in admin.post("/p/shop/runs/new/", {"keep": "good", "saved_list": name}).text
    body = {"filter": {"saved_list": name}}
    for reply in (
        api.get("/traces", saved_list=name),
        api.get("/export", saved_list=name),
        api.post("/runs", body),
        api.post("/forecasts", body),
        api.post("/schedule", body, "PUT"),
    ):
        assert (reply.status_code, gone in reply.json()["error"]) == (400, True)


@pytest.mark.parametrize("holder", ["queue", "rule", "schedule", "forecast"])
def test_a_list_stays_while_a_filter_names_it(project, api, traffic, holder):
    wanted = {"saved_list": forecast_leaving_out(api, [traffic[0].pk])}
    if holder == "queue":
        project.queues.create(name="left out", filter=wanted)
    elif holder == "rule":
        api.post("/rules", {"name": "left out", "filter": wanted})
    elif holder == "schedule":
        api.post("/schedule", {"filter": wanted}, "PUT")
    forecast_leaving_out(api, [traffic[1].pk], filter=wanted if holder == "forecast" else None)
    assert [item["id"] for item in api.traces(**wanted)] == [traffic[0].external_id]


def test_a_run_on_a_list_still_validates(project, api, traffic):
    store(project, trace("pear", split="validation"))
    wanted = {"saved_list": forecast_leaving_out(api, [traffic[0].pk])}
    datasets = gather_datasets(claimed_run(project, {"filter": wanted}))
    assert (len(datasets.train.tasks), len(datasets.validation.tasks)) == (1, 1)


def test_only_the_latest_runs_keep_their_lists(project, api, traffic, signed_in):
    for _ in range(RUNS_WITH_LISTS + 1):
        run = claimed_run(project)
        # A run that is resumed measures its coverage again.
        leave_out(run, [traffic[0].pk])
        leave_out(run, [traffic[0].pk])
        run.cancel()
    names = project.saved_lists.order_by("pk").values_list("name", flat=True)
    assert list(names) == [f"run-{number}-traces-old" for number in range(2, 12)]
    [row] = api.get("/runs/1").json()["coverage"]["left_out"]
    assert (row["count"], row["query"], row["all_listed"]) == (1, None, False)
    assert "The list is no longer kept." in signed_in("viewer").get("/p/shop/runs/1/").text


def test_the_training_page_offers_the_switch_only_for_thumbs_that_could_train(project, signed_in):
    admin = signed_in("admin")
    store(project, trace("one", labels=[THUMB]))
    project.labels.update(evidence=True)
    assert "do not train" not in admin.get("/p/shop/runs/").text

    store(project, trace("two", labels=[THUMB]))
    assert SWITCH in admin.get("/p/shop/runs/").text
    page = signed_in("viewer").get("/p/shop/runs/").text
    assert ("they do not train" in page, SWITCH in page) == (True, False)

    for _ in range(2):
        page = admin.post("/p/shop/runs/thumbs/", follow=True)
    assert SWITCH not in page.text
    entry = project.audit_log.get(action="project.preferences")
    assert (entry.actor, entry.details["training_sources"]) == ("admin", ["reviewer", "user"])
    settings = admin.get("/p/shop/settings/").context["preferences_form"]
    assert settings["training_sources"].value() == ["reviewer", "user"]


def test_the_funnels_switch_makes_the_next_run_use_the_thumbs(project, api, traffic, signed_in):
    finished_run(project, steps=0)
    admin = signed_in("admin")
    assert SWITCH in admin.get("/p/shop/runs/1/").text
    assert api.get("/runs/1").json()["notices"][-1] == (
        "End users' thumbs (2) do not train here. Press “Train on thumbs” on the Training page, "
        "or add user to training_sources."
    )

    reply = admin.post("/p/shop/runs/thumbs/", headers={"HX-Request": "true"})
    assert (
        words_of(reply) == "They are turned on now, so the next run uses them. Undo it in Settings"
    )
    assert SWITCH not in admin.get("/p/shop/runs/1/").text
    assert "turned on since" in api.get("/runs/1").json()["notices"][-1]
    project.refresh_from_db()
    finished_run(project, steps=0)
    second = api.get("/runs/2").json()
    assert second["coverage"]["labels"] == {"total": 10, "used": 10}
    assert "thumbs" not in " ".join(second["notices"])


def test_remedies_name_controls_that_exist(project, traffic, signed_in):
    admin = signed_in("admin")
    pages = ("?q=dog", "settings/", "environment/", "rubric/", "runs/new/")
    shown = "".join(admin.get(f"/p/shop/{page}").text for page in pages)
    remedies = " ".join(remedy for _, remedy in EXPLANATIONS.values())
    named = re.findall("“(.*?)”", remedies)
    assert named
    assert [name for name in named if not re.search(rf">\s*{name}:?<", shown)] == []
