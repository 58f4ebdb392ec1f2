import random
import re

import pytest

from tests.attempts import failing, passing
from tests.webapp.helpers import store, tasks_of
from webapp.datasets.failures import failure_sources, needing_wrong_turn
from webapp.review import assignment
from webapp.review.models import ProposalJob, fair_draws
from webapp.review.priorities import verdicts_by
from webapp.review.tasks import start_due_proposals
from webapp.traces.models import Label
from webapp.traces.verdicts import standing_by_trace, verdicts_on

PROPOSED = "Proposed by a model"


def listed(reviewer):
    """Return the name of each queue on the Review page, with how many wait in it."""
    page = reviewer.client.get("/p/shop/review/").text
    rows = re.findall(r'/review/\d+/">(.*?)</a>.*?<td>\d+</td>\s*<td>(\d+)</td>', page, re.DOTALL)
    return {name: int(waiting) for name, waiting in rows}


def queue_of_failures(project, reviewer):
    listed(reviewer)
    return project.queues.get(priority="wrong_turn")


def run_job(project):
    start_due_proposals()
    ProposalJob.perform(project.proposal_jobs.get().pk)


def on_turns(project):
    return list(
        project.labels.exclude(turn=None).values_list("turn", "verdict", "source", "author")
    )


@pytest.fixture
def failure(project):
    """An end user's failure, for which turn 3 is proposed."""
    stored, _ = store(project, failing(source="user"), passing())
    run_job(project)
    return stored


def test_the_queue_appears_with_its_failures_and_goes_with_them(project, api, reviewer):
    ada = reviewer("ada")
    sources = ("reviewer", "user", "simulated", "judge")
    api.post("/preferences", {"training_sources": ["simulated"]}, "PUT")
    assert listed(ada) == {"All traces": 0}
    store(project, *(failing(source, source) for source in sources))
    assert listed(ada) == {"All traces": 3, "First wrong turns": 3}

    for name, label in (
        ("reviewer", {"verdict": "good", "source": "reviewer"}),
        ("user", {"verdict": "bad", "source": "reviewer", "turn": 1}),
        ("simulated", {"verdict": "good", "source": "user"}),
    ):
        api.post("/feedback", label | {"trace_id": name})
    assert listed(ada)["First wrong turns"] == 1
    item, _ = ada.take(queue_of_failures(project, ada))
    assert "no reply is proposed" in ada.page
    ada.respond(item, verdict="bad", turn=5)
    assert listed(ada) == {"All traces": 1}


def test_a_thumb_on_the_last_reply_leaves_a_reviewers_failure_waiting(project, reviewer):
    thumb = {"verdict": "bad", "source": "user", "turn": 5}
    failure, _ = store(project, failing(labels=[*failing()["labels"], thumb]), passing())
    run_job(project)
    assert listed(reviewer("ada"))["First wrong turns"] == 1
    assert project.proposals.get(trace=failure).turn == 3


def test_the_queue_takes_another_name_where_its_own_is_in_use(project, failure, reviewer):
    project.queues.create(name="First wrong turns")
    assert listed(reviewer("ada")) == {"First wrong turns": 1, "First wrong turns 2": 1}


def test_a_queue_of_some_failures_has_no_random_share_or_overlap(project, reviewer):
    tagged, _ = store(project, failing(tags=["vip"]), failing("other"))
    ada = reviewer("ada")
    form = {"name": "VIP", "priority": "wrong_turn", "random_percent": 100, "overlap_percent": 100}
    ada.client.post("/p/shop/review/?tag=vip", form)
    queue = project.queues.get()
    assert (queue.random_percent, queue.overlap_percent) == (0, 0)
    assert ada.work(queue) == [tagged.pk]
    queue.draws.create(trace=tagged)
    assert not fair_draws(project, queue.filter).exists()


def test_accepting_on_the_desk_stores_a_reviewers_label_until_it_is_undone(
    project, api, failure, reviewer
):
    ada = reviewer("ada")
    queue = queue_of_failures(project, ada)
    item, _ = ada.take(queue)
    assert re.search(
        rf'proposed"\s+data-turn="3">\s+<div class="proposal">.*?{PROPOSED}', ada.page, re.S
    )
    for _ in range(2):
        assert ada.respond(item, accept=3).status_code == 200
    assert on_turns(project) == [(3, "bad", "reviewer", "ada")]
    tasks = tasks_of(project, "train", ["reviewer"]).tasks
    assert [task.prompt.turn for task in tasks if task.reference.bad_replies] == [3]
    run_job(project)
    assert "proposed_wrong_turn" not in api.get("/traces/failure").json()

    ada.respond(item, action="undo")
    assert on_turns(project) == []
    assert ada.take(queue) == (item, failure.pk)
    assert PROPOSED in ada.page


def test_a_correction_of_another_reply_is_not_moved_to_the_proposed_one(project, failure, reviewer):
    ada = reviewer("ada")
    item, _ = ada.take(queue_of_failures(project, ada))
    refused = ada.respond(item, accept=3, turn=5, correction="Refunded.")
    assert refused.json() == {
        "error": "This correction is for another reply than the proposed one: press Bad."
    }


def test_accepting_on_the_page_can_be_undone_only_by_its_reviewer(project, failure, reviewer):
    ada = reviewer("ada").client
    page = f"/p/shop/traces/{failure.pk}/"
    assert PROPOSED in ada.get(page).text
    accepted = ada.post(f"{page}flag/", {"accept": 3}, follow=True).text
    assert (PROPOSED in accepted, "Undo your flag" in accepted) == (False, True)

    label = {"label": project.labels.last().pk}
    assert (
        "Only your own" in reviewer("bob").client.post(f"{page}flag/undo/", label, follow=True).text
    )
    assert on_turns(project) == [(3, "bad", "reviewer", "ada")]
    undone = ada.post(f"{page}flag/undo/", label, follow=True).text
    assert (PROPOSED in undone, "Undo your flag" in undone, on_turns(project)) == (True, False, [])


@pytest.mark.parametrize("priority", ["newest", "complaints"])
def test_other_queues_hide_the_proposal_on_the_desk_and_the_page(
    project, failure, reviewer, priority
):
    ada = reviewer("ada")
    assert ada.take(project.queues.create(name="blind", priority=priority))[1] == failure.pk
    pages = ada.page + ada.client.get(f"/p/shop/traces/{failure.pk}/").text
    assert "propos" not in pages.lower()


def test_whoever_was_shown_a_failure_is_not_its_blind_second_reviewer(project, reviewer):
    store(project, failing(labels=[]))
    overlap = project.queues.create(name="overlap", overlap_percent=100)
    reviewer("ada").work(overlap, lambda trace: "bad")
    bob = reviewer("bob")
    assert bob.take(queue_of_failures(project, bob))
    assert bob.take(overlap) is None
    assert assignment.assign_item(queue=overlap, reviewer="cy").second_to.reviewer == "ada"


def test_the_desks_short_cuts_agree_with_what_the_labels_imply(project):
    chance = random.Random(0)

    def label(name):
        return {
            "id": name,
            "verdict": chance.choice(["good", "bad"]),
            "source": chance.choice(["reviewer", "user", "judge"]),
            "turn": chance.choice([None, None, 1, 3, 5]),
            "last_turn": chance.choice([None, 1, 3, 9]),
        }

    traces = store(
        project,
        *(failing(str(n), labels=[label(f"{n}.{m}") for m in range(n % 7)]) for n in range(300)),
    )
    keys = [trace.pk for trace in traces]
    sources = failure_sources(project)
    needing = [trace.pk for trace in traces if verdicts_on(trace, sources).needs_first_wrong_turn]
    assert needing
    assert needing_wrong_turn(project, keys) == needing
    standing = standing_by_trace(Label.objects.filter(source="reviewer"))
    assert verdicts_by(project, "reviewer", keys) == {
        key: "good" if all(label.good for label in own) else "bad" for key, own in standing.items()
    }
