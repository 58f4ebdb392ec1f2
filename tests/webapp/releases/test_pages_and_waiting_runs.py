"""No finished run is lost on its way to the gate, and a release's page stays true."""

import re

import pytest

from tests.webapp.helpers import candidate, go_live, store_corrected
from tests.webapp.pages import text_of_page
from tests.webapp.training.running import claimed_run
from webapp.core.jobs import State
from webapp.deployments.actions import publish_adapter
from webapp.releases.actions import roll_back, stop_release
from webapp.releases.shadow import decide_shadow
from webapp.releases.stages import gate_finished_runs
from webapp.releases.status import Status
from webapp.training.scheduling import count_new_labels


@pytest.fixture
def finish(project, adapters):
    """Give a function that ends a run with an adapter that is trained already."""
    store_corrected(project, 4)
    candidate(project, "new", adapters["right"])

    def end(run):
        lineage = {"task_ids": [], "sft_example_ids": [], "config": {}, "seed": 0}
        result = publish_adapter(
            name="run-1", files=adapters["right"], parent=run.parent, rubric_version=1, **lineage
        )
        run.end(State.DONE, candidate=result)
        gate_finished_runs()

    return end


def test_a_run_that_ends_during_a_release_goes_to_the_gate_after_it(project, finish, signed_in):
    release = go_live(project)
    finish(claimed_run(project))
    viewer = signed_in("viewer")
    assert "run-1 goes to the gate by itself" in text_of_page(viewer.get("/p/shop/runs/1/"))
    assert "has ended, and goes to the gate" in text_of_page(viewer.get("/p/shop/releases/"))

    stop_release(release=release, actor="test")
    gate_finished_runs()
    gate_finished_runs()
    assert [release.challenger.name for release in project.releases.all()] == ["run-1", "new"]


def test_a_run_whose_parent_was_rolled_back_says_so_and_frees_its_labels(
    project, finish, signed_in
):
    release = go_live(project, status=Status.PROMOTED)
    run = claimed_run(project)
    roll_back(release=release, actor="test")
    finish(run)
    page = text_of_page(signed_in("admin").get("/p/shop/runs/1/"))
    assert "did not go to the gate, because it descends from new, which was rolled back" in page
    assert (project.releases.count(), count_new_labels(project)) == (1, 4)


def test_a_poll_replaces_the_override_form_when_its_choices_change(project, api, finish, signed_in):
    admin = signed_in("admin")

    def poll(page):
        address = re.search(r'hx-get="(.*?)"', page)[1]
        return admin.get(address, headers={"HX-Request": "true"}).text

    go_live(project, status=Status.SHADOW, shadow_requests=4)
    page = admin.get("/p/shop/releases/1/").text
    assert "Test it live anyway" in page
    assert 'id="override"' not in poll(page)

    api.post("/releases/1/live")
    changed = poll(page)
    assert "Make it the champion anyway" in changed
    assert "Test it live anyway" not in changed


@pytest.mark.parametrize("status", [Status.SHADOW, Status.PASSED, Status.PROMOTED])
def test_each_button_that_changes_who_answers_asks_first(project, finish, signed_in, status):
    go_live(project, status=status)
    admin = signed_in("admin")
    for address in ("/p/shop/releases/", "/p/shop/releases/1/"):
        content = admin.get(address).text.partition("<main")[2]
        buttons = re.findall(r"<button[^>]*>", content)
        assert buttons
        assert [tag for tag in buttons if not re.search(r'data-confirm="[^"]+\?"', tag)] == []


def test_a_shadow_stage_that_overshoots_does_not_say_eight_of_four(project, finish):
    release = go_live(project, status=Status.SHADOW, shadow_requests=4)
    for number in range(8):
        release.shadow_replies.create(reply_id=str(number), difference="same", champion_ms=1)
    assert "shadowed 8 requests, where the rule asks for 4:" in decide_shadow(release).reason
