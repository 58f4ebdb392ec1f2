"""The conversations that calls make do not depend on the order of the calls."""

import random

import pytest

from learning.joining.exchange import split_into_exchanges
from tests.learning.joining.calls import call, chat, traces_of

CALLS = 14


def random_traffic(rng, users_share_threads):
    """Return calls that continue, branch, retry, chain by id, and are reported by two SDKs.

    There are few texts, users and times, so that many calls look alike and many times tie.
    """
    reports = []
    conversations = [([], user, "") for user in ("", "al", "bo")]
    for number in range(CALLS):
        history, user, previous_reply = rng.choice(conversations)
        new_messages = chat(rng.choice(["Hi", "Why?"]), rng.choice(["Yes", "No"]))
        reply_id = f"resp_{number}"
        conversations.append((history + new_messages, user, reply_id))

        is_stateful = bool(previous_reply) and rng.random() < 0.3
        thread = rng.choice(["one", "two"])
        fields = {
            "messages": new_messages if is_stateful else history + new_messages,
            "second": number // 2,
            "trace": {"user_id": user, "tags": [f"tag{number}"]},
            "id": reply_id,
            "follows": previous_reply if is_stateful else "",
            "thread": thread if users_share_threads else f"{user}-{thread}",
        }
        for sdk in range(rng.choice([1, 1, 2])):
            reports.append(call(f"{number}-{sdk}", span=f"{number}-{sdk}", **fields))
    return reports


def outline(traces):
    return [
        (
            trace.user_id,
            trace.messages,
            [(record.key, record.aliases, record.turn) for record in trace.calls],
        )
        for trace in traces
    ]


@pytest.mark.parametrize("seed", range(20))
def test_the_order_within_a_batch_does_not_matter(seed):
    rng = random.Random(seed)
    reports = random_traffic(rng, users_share_threads=True)
    expected = traces_of(*reports)
    assert sum(len(trace.calls) for trace in expected) == CALLS
    assert len(expected) < CALLS

    for _ in range(5):
        rng.shuffle(reports)
        assert traces_of(*reports) == expected


@pytest.mark.parametrize("users_share_threads", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_calls_that_arrive_one_by_one_make_the_same_conversations_as_one_batch(
    seed, users_share_threads
):
    rng = random.Random(seed)
    reports = random_traffic(rng, users_share_threads)
    expected = traces_of(*reports)

    rng.shuffle(reports)
    traces = []
    for report in reports:
        stored = [exchange for trace in traces for exchange in split_into_exchanges(trace)]
        traces = traces_of(*stored, report)

    assert outline(traces) == outline(expected)
