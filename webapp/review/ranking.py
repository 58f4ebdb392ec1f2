"""Ranks a queue's traces by what a label would teach. It loads torch, so only a job imports it."""

import sys
import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from learning.rewards.reward_model.types import Embed
from learning.selection.ranking import rank_replies
from learning.selection.types import RecordedReply
from learning.types import Prompt
from webapp.core.jobs import State
from webapp.review.models import Queue, RankingJob, StoredRanking
from webapp.review.priorities import pool_of
from webapp.review.ranking_schedule import latest_ids
from webapp.rubrics.grading import new_embedder
from webapp.traces.models import Source, Split, Trace
from webapp.traces.verdicts import verdicts_on

_RANKED = 200
_MAX_LABELLED = 1000
_MAX_UNLABELLED = 2000
_QUERY_CHARACTERS = 1000
# Long queries take far longer to embed, so fewer of them are taken.
_CHARACTERS_OF_EACH_KIND = 400_000
_TRACES_PER_FETCH = 100

# A worker's threads share the embedder, whose tokenizer takes one caller at a time.
_embedder_lock = threading.Lock()


@lru_cache(1)
def _shared_embedder() -> Embed:
    """Return the worker's one embedder, whose cache spares a later ranking most of its work."""
    return new_embedder()


def embed_in_turn(texts: Sequence[str]) -> NDArray[np.float32]:
    """Embed texts with the worker's embedder, once no other job is using it."""
    with _embedder_lock:
        return _shared_embedder()(texts)


def rank_queue(job: RankingJob) -> None:
    """Store a new order for the job's queue."""
    queue = job.review_queue
    # These are read first, so that whatever arrives during the job makes its result stale.
    ids = latest_ids(queue.project)
    reply_by_trace = _recorded_replies(queue)
    with _embedder_lock:
        ranking = rank_replies(list(reply_by_trace.values()), _shared_embedder(), _RANKED)

    trace_ids = list(reply_by_trace)
    stored = StoredRanking(
        latest_ids=ids,
        with_corrections=[trace_ids[row] for row in ranking.with_corrections],
        flags_only=[trace_ids[row] for row in ranking.flags_only],
        probably_right=[trace_ids[row] for row in ranking.probably_right],
    )
    Queue.objects.filter(pk=queue.pk).update(ranking=stored.model_dump(mode="json"))
    job.end(State.DONE)


def _recorded_replies(queue: Queue) -> dict[int, RecordedReply]:
    """Return the replies of the latest labelled and unlabelled training traces, by trace."""
    project = queue.project
    sources = {Source.REVIEWER, Source.SIMULATED}
    labels = project.labels.filter(source__in=sources)
    traces = project.traces.filter(split=Split.TRAIN, incomplete=False).order_by("-pk")
    traces = traces.prefetch_related("labels", "calls")
    labelled = traces.filter(pk__in=labels.filter(evidence=False).values("trace"))
    unlabelled = traces.filter(pk__in=pool_of(queue)).exclude(
        pk__in=labels.exclude(trace=None).values("trace")
    )

    replies = {}
    kinds = {True: labelled[:_MAX_LABELLED], False: unlabelled[:_MAX_UNLABELLED]}
    for has_labels, kind in kinds.items():
        characters = 0
        for trace in kind.iterator(_TRACES_PER_FETCH):
            reply = _recorded_reply(trace, sources)
            if has_labels and not reply.is_labelled:
                # Its labels say nothing of this reply, and it is not offered again either.
                continue
            replies[trace.pk] = reply
            characters += len(reply.query)
            if characters > _CHARACTERS_OF_EACH_KIND:
                break
    return replies


def _recorded_reply(trace: Trace, sources: set[Source]) -> RecordedReply:
    """Return the trace's first reply, since the conversation's opening says what it is about."""
    conversation = trace.conversation
    turn = _first_answering_turn(trace)
    prompt = Prompt(conversation, turn)
    verdict = verdicts_on(trace, sources)[turn]

    reference = prompt.recorded_reply if verdict.good else verdict.correction
    return RecordedReply(
        query=prompt.query[-_QUERY_CHARACTERS:],
        text=prompt.recorded_reply.text.strip(),
        model=trace.model,
        logprob=_lowest_logprob(trace),
        reference=reference.text.strip() if reference else None,
        is_bad=verdict.bad,
    )


def _first_answering_turn(trace: Trace) -> int:
    """Return the first turn that follows a user's message, and so is no greeting."""
    turns = trace.conversation.turns
    for turn in turns:
        if turn and trace.messages[turn - 1]["role"] == "user":
            return turn
    return turns[0]


def _lowest_logprob(trace: Trace) -> float | None:
    logprobs = [call.usage.get("reply_logprob") for call in trace.calls.all()]
    numbers = [logprob for logprob in logprobs if isinstance(logprob, int | float)]
    # A sender may have reported a number that overflows a float.
    return min((number for number in numbers if abs(number) <= sys.float_info.max), default=None)
