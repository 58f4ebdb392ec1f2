import re
from html import unescape

import pytest
from pydantic import Field, create_model

from learning.training.config import TrainingConfig
from tests.webapp.helpers import store, store_corrected, trace
from tests.webapp.training.running import claimed_run, sweep
from webapp.traces.filter_form import FilterForm
from webapp.traces.filters import TraceFilter
from webapp.training.config_form import form_field
from webapp.training.models import schedule_of

NEW_RUN = "/p/shop/runs/new/"
SCHEDULE = "/p/shop/runs/schedule/"
TIMETABLE = {"every_hours": 1, "min_new_labels": 0, "time_zone": "UTC"}


@pytest.fixture
def admin(project, signed_in):
    store_corrected(project, 5)
    return signed_in("admin")


def as_shown(form):
    """Return what a browser would send if nothing were changed."""
    fields = [*form, *form.filter_form, *form.config_form]
    return {field.html_name: field.value() for field in fields if field.value() is not None}


@pytest.mark.parametrize("address", [NEW_RUN, SCHEDULE])
def test_every_setting_has_a_field_that_shows_its_default(admin, address):
    page = admin.get(address).text
    assert set(re.findall(r'name="config-(\w+)"', page)) == set(TrainingConfig.model_fields)
    assert 'name="config-tasks_per_step" placeholder="Default: 48"' in page
    assert 'name="config-steps" placeholder="Default: from the data"' in page
    assert '<option value="" selected>Default: on</option>' in page
    assert not re.search(r"<details[^>]* open", page)


def test_a_new_setting_needs_no_form_code():
    described = Field(None, description="Of the gradient. Unset: from the rate.")
    setting = create_model("Config", clip_norm=(float | None, described)).model_fields["clip_norm"]
    field = form_field("clip_norm", setting)
    assert (field.label, field.clean("0.5")) == ("Clip norm", 0.5)
    assert field.widget.attrs["placeholder"] == "Default: from the rate"
    assert field.help_text == "Of the gradient.  <code>clip_norm</code>"


def test_the_filter_form_has_every_field_of_a_filter():
    assert FilterForm.base_fields.keys() == TraceFilter.model_fields.keys()


def test_empty_fields_take_the_defaults_and_a_seed_of_their_own(project, admin):
    claimed_run(project).cancel()
    empty = {f"config-{name}": "" for name in TrainingConfig.model_fields if name != "unwatched"}
    admin.post(NEW_RUN, empty | {"keep": "good", "tag": "", "q": " "})
    run = project.runs.first()
    assert (run.config, run.filter) == (TrainingConfig(seed=1).model_dump(), {})


def test_named_settings_are_obeyed_even_where_they_are_zero_or_off(project, admin):
    claimed_run(project).cancel()
    named = {
        "seed": 0,
        "warm_start_epochs": 0,
        "thinking": False,
        "demote_cut_off": False,
        "rate": 2e-5,
        "scaling": "std",
        "unwatched": ["length", "jump"],
    }
    form = {f"config-{name}": value for name, value in named.items()}
    admin.post(NEW_RUN, form | {"keep": "good", "no_grpo": "on"})
    assert project.runs.first().config == TrainingConfig(steps=0, **named).model_dump()


def test_errors_stand_beside_their_fields_and_unfold_them(project, admin):
    typed = {"config-rank": "999", "config-steps": "many", "config-kl_weight": "nan", "since": "x"}
    page = admin.post(NEW_RUN, typed | {"keep": "good"})
    form = page.context["form"]
    assert form.config_form.errors == {
        "rank": ["This must be at most 256."],
        "steps": ["Enter a whole number."],
        "kl_weight": ["Enter a number."],
    }
    assert list(form.filter_form.errors) == ["since"]
    assert 'id="id_config-rank_error"' in page.text
    assert len(re.findall(r"<details[^>]* open", page.text)) == 2

    page = admin.post(NEW_RUN, {"keep": "good", "no_grpo": "on", "config-steps": 5})
    assert page.context["form"].errors["no_grpo"] == ["Untick this, or leave “GRPO steps” empty."]
    assert project.runs.count() == 0


@pytest.mark.parametrize(("name", "typed"), [("time_zone", "Mars"), ("cron", "61 * * * *")])
def test_a_schedules_errors_stand_beside_their_fields(admin, name, typed):
    page = admin.post(SCHEDULE, TIMETABLE | {"every_hours": "", name: typed})
    assert f'id="id_{name}_error"' in page.text


def test_train_on_these_carries_the_lists_filter_to_the_run(project, admin, signed_in):
    store(project, trace("refund", tags=["a", "b&c"], metadata={"plan": "pro"}, split="train"))
    query = {"q": "refund", "tag": ["a", "b&c"], "metadata": "plan=pro", "split": "train"}
    [link] = re.findall(r'href="([^"]*)">Train on these', admin.get("/p/shop/", query).text)
    form = admin.get(unescape(link)).context["form"]
    page = admin.post(NEW_RUN, as_shown(form) | {"keep": "good"}, follow=True)
    assert project.runs.get().filter == {
        "q": "refund",
        "tag": ["a", "b&c"],
        "metadata": ["plan=pro"],
    }
    assert '<span class="badge">tag: a, b&amp;c</span>' in page.text
    [link] = re.findall(r'href="([^"]*)">See the matches', page.text)
    assert [row.first_question for row in admin.get(unescape(link)).context["traces"]] == ["refund"]

    assert "Train on these" not in signed_in("reviewer").get("/p/shop/", query).text
    store(project, trace("held", split="held-out"))
    assert "Train on these" not in admin.get("/p/shop/", {"split": "held-out"}).text


def test_a_schedule_keeps_its_filter_and_settings_and_gives_them_to_its_runs(project, admin, api):
    typed = {"tag": ["a", "b"], "until": "2030-01-31", "config-demote_cut_off": False}
    page = admin.post(SCHEDULE, TIMETABLE | typed, follow=True)
    assert "tag: a, b" in page.text
    saved = schedule_of(project).timetable
    admin.post(SCHEDULE, as_shown(admin.get(SCHEDULE).context["form"]))
    assert api.post("/schedule", api.get("/schedule").json()["timetable"], "PUT").status_code == 200
    assert schedule_of(project).timetable == saved

    sweep()
    run = project.runs.get()
    assert run.filter == {"until": "2030-01-31T23:59:59.999999Z", "tag": ["a", "b"]}
    assert run.config["demote_cut_off"] is False


@pytest.mark.parametrize(("route", "method"), [("/runs", "POST"), ("/schedule", "PUT")])
def test_a_misspelt_filter_is_refused(api, route, method):
    reply = api.post(route, {"filter": {"tags": ["a"]}}, method)
    assert reply.status_code == 422
    assert "a filter has no field 'tags'" in reply.json()["error"]
