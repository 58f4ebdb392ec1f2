"""Writers to one project work side by side, and give what taking turns would give."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import OperationalError, connection, transaction

from learning.formats.entries import ContextEntry, IgnoredEntry, RefusedEntry, TraceEntry
from learning.formats.native import FeedbackRecord, read_call
from tests.spans import chat
from tests.webapp.traces.agent_calls import FIRST_SECOND
from tests.webapp.traces.test_appending import assert_consistent
from webapp.traces import claims, database, ingest
from webapp.traces.export import export_trace
from webapp.traces.group_commit import commit
from webapp.traces.labels import add_feedback
from webapp.traces.periods import pk_ranges_during

pytestmark = pytest.mark.django_db(transaction=True)
ON_POSTGRES = connection.vendor == "postgresql"


@pytest.fixture
def project(new_api):
    return new_api().project


def call(name, turns, *, user="", opening=None, **fields):
    """Return the call that writes a conversation's last turn so far."""
    messages = chat(opening or f"Hi from {name}", "Hello.")
    for turn in range(1, turns):
        messages += chat(f"Question {turn} of {name}", f"Answer {turn}")
    details = {"key": f"{name}-{turns}", "timestamp": FIRST_SECOND + turns} | fields
    return TraceEntry(read_call(details, messages=messages, user_id=user), None, should_join=True)


def storing(*entries):
    return lambda project: ingest.ingest(project=project, entries=list(entries), via="test")


def rating(target, **fields):
    record = FeedbackRecord(trace_id=target, verdict="bad", created_at=FIRST_SECOND, **fields)
    return lambda project: add_feedback(project=project, record=record)


def locking(project):
    project.lock()


def on_own_connection(function, *arguments):
    try:
        return function(*arguments)
    finally:
        connection.close()


@contextmanager
def uncommitted(project, write):
    """Write on another connection, and commit only when the block ends."""
    written = threading.Event()
    released = threading.Event()

    def hold():
        with transaction.atomic():
            try:
                write(project)
            finally:
                written.set()
            released.wait()

    with ThreadPoolExecutor(1) as pool:
        holding = pool.submit(on_own_connection, hold)
        written.wait()
        try:
            yield
        finally:
            released.set()
        holding.result()


def must_wait(project, write):
    """Write, and say whether that gave up waiting for a lock."""
    if not ON_POSTGRES:
        connection.cursor().execute("PRAGMA busy_timeout = 0")
    try:
        with transaction.atomic():
            if ON_POSTGRES:
                connection.cursor().execute("SET LOCAL lock_timeout = 50")
            write(project)
    except OperationalError as error:
        if "lock" not in str(error):
            raise
        return True
    finally:
        connection.close()
    return False


def test_writers_of_other_conversations_wait_only_on_sqlite(project):
    earlier = [call(name, turns) for name in "abcd" for turns in (1, 2)]
    storing(*earlier, IgnoredEntry())(project)

    def batch(appended, rejoined, new):
        greeted = call(new, 1, user=new, opening="Hi")
        calls = [call(appended, 3), call(rejoined, 4), greeted]
        return storing(*calls, IgnoredEntry(), RefusedEntry("It is not JSON."))

    with uncommitted(project, batch("a", "b", "e")):
        waits = [must_wait(project, write) for write in (batch("c", "d", "f"), rating("c-1"))]

    assert waits == [not ON_POSTGRES] * 2
    assert project.traces.count() == (6 if ON_POSTGRES else 5)
    counts = project.ignored_counts.values_list("count", flat=True)
    assert sum(counts) == (3 if ON_POSTGRES else 2)
    [pks] = pk_ranges_during(project, None, None)
    assert all(trace.pk in pks for trace in project.traces.all())


CONTEXT = ContextEntry("thread", "", "al", "")
RELATED_WRITES = {
    "the same call": (storing(call("b", 1)), storing(call("b", 1))),
    "the next call": (storing(call("b", 1)), storing(call("b", 2))),
    "an earlier call": (storing(call("b", 5)), storing(call("b", 2))),
    "the next call, appended": (storing(call("a", 3)), storing(call("a", 4))),
    "feedback on a new call": (storing(call("b", 1)), rating("b-1")),
    "a call whose feedback is early": (rating("reply"), storing(call("b", 1, id="reply"))),
    "feedback on an earlier turn": (storing(call("a", 3)), rating("a-1")),
    "the same feedback id": (rating("x", id="one"), rating("x", id="one")),
    "a call under a new context": (storing(CONTEXT), storing(call("b", 1, thread="thread"))),
    "a call that follows a reply": (
        storing(call("b", 1, id="reply")),
        storing(call("c", 1, follows="reply")),
    ),
    "the project's lock": (storing(call("b", 1)), locking),
    "a call under the project's lock": (locking, storing(call("b", 1))),
}


@pytest.mark.parametrize("case", RELATED_WRITES)
def test_a_writer_waits_for_one_that_it_could_miss(project, case):
    first, second = RELATED_WRITES[case]
    storing(call("a", 1), call("a", 2))(project)

    with uncommitted(project, first):
        assert must_wait(project, second)
    assert not must_wait(project, second)


def test_a_record_that_fails_does_not_cost_its_batch_its_claims(project, monkeypatch):
    storing(call("a", 1))(project)
    insert = database.insert

    def fail_on_one_trace(model, rows):
        if any(row.get("external_id") == "broken-1" for row in rows):
            raise ValueError
        insert(model, rows)

    monkeypatch.setattr(database, "insert", fail_on_one_trace)
    with uncommitted(project, storing(call("broken", 1), call("a", 2))):
        assert must_wait(project, rating("a-1"))
    assert [trace.calls.count() for trace in project.traces.all()] == [2]


def test_two_writers_that_need_each_others_claims_both_finish(project):
    both_hold_one = threading.Barrier(2 if ON_POSTGRES else 1)
    attempts = []

    def write(first, second):
        claims.claim([first])
        attempts.append(first)
        if attempts.count(first) == 1:
            both_hold_one.wait()
        claims.claim([second])
        return first

    def run(names):
        return on_own_connection(claims.write_with_claims, project, lambda: write(*names))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, ["ab", "ba"])) == ["a", "b"]
    assert (len(attempts) > 2) == ON_POSTGRES


def shuffled_writes(seed):
    """Return each call of some conversations twice, with feedback and contexts, in batches."""
    rng = random.Random(seed)
    entries = []
    writes = []
    for name in "abcd":
        entries.append(ContextEntry(name, "", f"user {name}", ""))
        for turns in range(1, 6):
            span = {"thread": name, "span": f"{name}{turns}"} if name in "ab" else {}
            user = "" if span else name
            entries += [call(name, turns, user=user, opening="Hi", **span) for _ in range(2)]
            writes.append(rating(f"{name}-{turns}", id=f"on {name}-{turns}"))
    rng.shuffle(entries)

    def committing(batch):
        return lambda project: commit(project, "test", batch)

    writes += [committing(entries[start : start + 2]) for start in range(0, len(entries), 2)]
    rng.shuffle(writes)
    return writes


def outline(project):
    traces = [export_trace(trace) for trace in project.traces.order_by("external_id")]
    return [
        (
            trace["user_id"],
            trace["messages"],
            [call["key"] for call in trace["calls"]],
            sorted((label["id"], label["turn"]) for label in trace["labels"]),
        )
        for trace in traces
    ]


@pytest.mark.parametrize("seed", range(3 if ON_POSTGRES else 1))
def test_racing_writers_give_what_taking_turns_gives(project, new_api, seed):
    in_turns = new_api().project
    for write in shuffled_writes(seed):
        write(in_turns)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda write: on_own_connection(write, project), shuffled_writes(seed)))

    assert outline(project) == outline(in_turns)
    assert [(len(calls), len(labels)) for _, _, calls, labels in outline(project)] == [(5, 5)] * 4
    assert_consistent(project)
    if ON_POSTGRES:
        assert database.select("SELECT count(*) FROM traces_claim") == [(0,)]
