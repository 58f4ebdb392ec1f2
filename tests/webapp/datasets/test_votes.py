from dataclasses import replace
from datetime import timedelta
from io import BytesIO

import pytest
from django.utils import timezone

from learning.datasets.coverage import TaskUsage, measure_coverage
from learning.datasets.storage import read_datasets, write_datasets
from learning.rewards.terms import can_fit_learned_term
from tests.webapp.helpers import store, tasks_of, trace
from webapp.review.comparisons import ComparisonRecord, add_comparisons, gather_comparisons
from webapp.traces.models import Split

SOURCES = ("reviewer", "judge")
QUESTION = "Where is my new card?"


def post(project, *votes, question=QUESTION):
    """Post the pair "Today." and "Soon.", with votes such as "judge first"."""
    records = []
    for number, vote in enumerate(votes):
        source, _, choice = vote.partition(" ")
        records.append({"voter": str(number), "source": source, "choice": choice or None})
    messages = trace(question)["messages"][:-1]
    record = ComparisonRecord(messages=messages, first="Today.", second="Soon.", votes=records)
    add_comparisons(project=project, records=[record])


def preferences(dataset):
    pairs = [pair for task in dataset.tasks for pair in task.reference.preferences]
    return [(preferred.text, other.text) for preferred, other in pairs]


def coverage(dataset, has_learned_term=True):
    ids = {task.id for task in dataset.tasks}
    usage = TaskUsage(ids, ids, {}, votes_matter=ids if has_learned_term else ())
    measured = measure_coverage(dataset.ledger, usage)
    left_out = {row.reason: row.count for row in measured.left_out if row.kind == "labels"}
    assert measured.labels.total == measured.labels.used + sum(left_out.values())
    return measured.labels.used, left_out


@pytest.mark.parametrize(
    ("votes", "preferred", "used", "left_out"),
    [
        (["reviewer first"], [("Today.", "Soon.")], 1, {}),
        (["judge second"], [("Soon.", "Today.")], 1, {}),
        (["user first"], [], 0, {"user_off": 1}),
        (["judge"], [], 0, {"unreadable_vote": 1}),
        (["reviewer tie", "judge first"], [], 0, {"tied_vote": 1, "overruled": 1}),
        (["reviewer first", "reviewer second"], [], 0, {"tied_vote": 2}),
        (["reviewer first", *["reviewer second"] * 2], [("Soon.", "Today.")], 2, {"outvoted": 1}),
        (["reviewer first", *["judge second"] * 2], [("Today.", "Soon.")], 1, {"overruled": 2}),
    ],
)
def test_the_most_trusted_source_decides_a_pair(project, votes, preferred, used, left_out):
    store(project, trace(QUESTION, split="train"))
    post(project, *votes)
    dataset = tasks_of(project, "train", SOURCES)
    assert (preferences(dataset), coverage(dataset)) == (preferred, (used, left_out))


def test_a_vote_against_the_reference_or_with_no_task_is_counted(project):
    good = {"verdict": "good", "source": "reviewer"}
    store(project, trace(QUESTION, "Soon.", split="train", labels=[good]))
    post(project, "reviewer first")
    post(project, "reviewer first", question="Was this ever asked?")
    dataset = tasks_of(project, "train", SOURCES)
    assert preferences(dataset) == []
    assert coverage(dataset) == (1, {"outvoted": 1, "vote_without_task": 1})


@pytest.mark.parametrize("split", [Split.VALIDATION.value, Split.HELD_OUT.value])
def test_no_vote_on_an_evaluation_prompt_trains(project, split):
    store(project, trace(QUESTION, "Today.", split="train"), trace(QUESTION, "Soon.", split=split))
    gather_comparisons(project=project)
    project.comparisons.get().votes.create(voter="a", source="reviewer", choice="first")
    post(project, "reviewer first")
    datasets = [tasks_of(project, name, SOURCES) for name in ("train", split)]
    assert [(preferences(data), coverage(data)) for data in datasets] == [([], (0, {}))] * 2


def test_a_found_pair_is_stored_with_the_dataset_and_goes_with_either_trace(project):
    replies = ("Today.", "Soon.")
    traces = store(project, *[trace(QUESTION, reply, split="train") for reply in replies])
    gather_comparisons(project=project)
    before_the_vote = timezone.now()
    vote = project.comparisons.get().votes.create(voter="a", source="reviewer", choice="second")
    vote.created_at = before_the_vote + timedelta(seconds=1)
    vote.save()

    dataset = tasks_of(project, "train", SOURCES)
    write_datasets(stream := BytesIO(), [dataset])
    assert read_datasets(BytesIO(stream.getvalue())) == [dataset]
    assert preferences(dataset) == [replies]
    assert coverage(dataset, has_learned_term=False) == (0, {"vote_unread": 1})
    assert preferences(tasks_of(project, "train", SOURCES, until=before_the_vote)) == []

    project.comparisons.update(external_id="release-1-shadow-1")
    assert coverage(tasks_of(project, "train", SOURCES)) == (0, {"evidence": 1})

    traces[0].delete()
    assert coverage(tasks_of(project, "train", SOURCES)) == (0, {})


def test_eight_preferences_can_fit_the_learned_term(project):
    store(project, trace(QUESTION, split="train"))
    post(project, "reviewer first")
    [task] = tasks_of(project, "train", SOURCES).tasks
    tasks = [replace(task, id=str(number)) for number in range(8)]
    assert (can_fit_learned_term(tasks[:7]), can_fit_learned_term(tasks)) == (False, True)
