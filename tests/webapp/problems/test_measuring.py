import pytest

from tests.webapp.helpers import candidate, go_live
from tests.webapp.pages import text_of_page
from tests.webapp.problems.traffic import REFUND, bad, fix, good, search, send
from webapp.releases.actions import promote, roll_back
from webapp.releases.status import Status


@pytest.fixture
def release(project, adapters):
    """It awaits promotion. End users found the problem in 12 of the champion's 20 conversations."""
    send(project, bad(REFUND, "user") + good(8), served_by="base")
    send(project, bad(REFUND, "user"), served_by="base", split="held-out")
    candidate(project, "new", adapters["right"])
    return go_live(project, status=Status.PASSED)


@pytest.fixture
def closed(project, release):
    promote(release=release, actor="test")
    send(project, good(25), served_by="new")
    [problem] = search(project)
    assert problem.state == "closed"
    return problem


def state(project):
    return search(project)[0].state


def test_the_release_page_has_both_rates_and_only_a_promotion_closes(
    project, api, release, signed_in
):
    client = signed_in("viewer")
    send(project, [None], served_by="base")
    [problem] = search(project)
    queue = fix(api, problem)["queue"]
    assert "once live conversations of both" in client.get("/p/shop/releases/1/").text

    send(project, good(39) + bad(REFUND[:1], "user"), served_by="new")
    assert state(project) == "fixing"
    page = text_of_page(client.get("/p/shop/releases/1/"))
    for figure in ("12 of 20", "38.7% to 78.1%", "1 of 40", "0.4% to 12.9%", "-75.7 to -33.8"):
        assert figure in page

    promote(release=release, actor="test")
    assert state(project) == "closed"
    assert "By user labels, it was in 12 of 20" in api.get(f"/problems/{problem.pk}").text
    assert project.queues.get(pk=queue).closed


@pytest.mark.parametrize(
    ("labels", "fields"),
    [
        pytest.param(good(3), {}, id="too few ratings"),
        pytest.param(good(25), {"user_id": "ada"}, id="one user"),
        pytest.param(good(25, "judge"), {}, id="a source that never found it"),
        pytest.param(good(10) + bad([""] * 15, "user"), {}, id="complaints with no words"),
    ],
)
def test_weak_evidence_closes_nothing(project, release, labels, fields):
    promote(release=release, actor="test")
    send(project, labels, served_by="new", **fields)
    assert state(project) == "open"


def test_reviewers_labels_count_only_where_they_were_drawn_at_random(project, release):
    promote(release=release, actor="test")
    send(project, bad(REFUND * 2, at_random=True), served_by="base")
    send(project, good(15, "reviewer"), served_by="new")
    assert state(project) == "open"
    send(project, good(15, "reviewer", at_random=True), served_by="new")
    assert "By reviewer labels, it was in 12 of 12" in search(project)[0].reason


def test_one_source_cannot_close_what_another_still_finds(project, release):
    promote(release=release, actor="test")
    send(project, good(25), served_by="new")
    for name in ("base", "new"):
        send(project, bad(REFUND, "judge"), served_by=name)
    assert state(project) == "open"


def test_a_problem_opens_again_if_it_comes_back_and_then_needs_new_evidence(project, closed):
    send(project, bad(REFUND[:1], "user") + good(5), served_by="new")
    send(project, bad(REFUND * 2, "user"), served_by="base")
    assert state(project) == "closed"

    send(project, bad(REFUND * 2, "user"), served_by="new")
    assert search(project) == [closed]
    closed.refresh_from_db()
    assert (closed.state, "13 of 18" in closed.reason) == ("open", True)
    send(project, good(20), served_by="new")
    assert state(project) == "closed"


def test_a_rollback_opens_it_again(project, release, closed):
    roll_back(release=release, actor="test")
    [problem] = search(project)
    assert (problem.state, "was rolled back" in problem.reason) == ("open", True)


def test_old_evidence_does_not_close_what_a_reviewer_has_reopened(project, api, closed):
    api.post(f"/problems/{closed.pk}/reopen")
    assert state(project) == "open"


def test_a_judge_that_never_found_a_problem_cannot_close_it(project, adapters):
    send(project, bad(REFUND * 2, "judge", author="rule users"), served_by="base")
    candidate(project, "new", adapters["right"])
    go_live(project, status=Status.PROMOTED)
    send(project, good(25, "judge", author="rule valid JSON"), served_by="new")
    assert state(project) == "open"
    send(project, good(25, "judge", author="rule users"), served_by="new")
    assert "and is in 0 of 25" in search(project)[0].reason


def test_giving_up_the_evidence_that_closed_a_problem_asks_first(closed, signed_in):
    page = text_of_page(signed_in("reviewer").get(f"/p/shop/problems/{closed.pk}/"))
    assert 'can close it?">Open it again' in page
