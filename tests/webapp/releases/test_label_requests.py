from tests import tiny
from tests.webapp.helpers import candidate, set_rule, store, trace
from webapp.deployments.actions import set_champion
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob
from webapp.review.assignment import default_queue
from webapp.review.evaluation_needs import labels_wanted


def test_a_lead_too_small_to_show_makes_the_queue_ask_for_twice_the_labels(project, adapters):
    questions = tiny.questions(120)
    fruits = [question for question in questions if question[1] == "fruit"]
    animals = [question for question in questions if question[1] == "animal"]
    for text, kind in fruits[:39] + animals[:1]:
        label = {"verdict": "bad", "correction": kind, "source": "reviewer", "at_random": True}
        store(project, trace(text, "?", labels=[label], split="held-out"))
    set_rule(project)
    set_champion(candidate=candidate(project, "old", adapters["lazy"]), actor="test")
    release = open_release(challenger=candidate(project, "new", adapters["right"]), actor="test")

    OfflineJob.perform(release.offline_job.pk)
    release.refresh_from_db()
    assert release.status == "inconclusive"
    assert labels_wanted(default_queue(project)).held_out == 40
