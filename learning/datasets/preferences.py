"""Turns side-by-side votes into the preferences of a dataset's tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from learning.datasets.coverage import CoverageLedger, Origin, Reason
from learning.datasets.dataset import Dataset
from learning.datasets.labels import SOURCES_BY_TRUST
from learning.datasets.task_ids import prompt_part_of
from learning.types import Reference, Reply, Task


@dataclass(frozen=True)
class PairVote:
    """One voter's choice between two replies to a prompt."""

    prompt_id: str
    replies: frozenset[str]
    """The texts that were compared. There is only one if they were equal."""
    preferred: str | None
    """None for a tie."""
    source: str
    trace: int | None = None
    """The primary key of the trace that the prompt comes from. A posted pair has none."""


def add_preferences(dataset: Dataset, votes: Iterable[PairVote]) -> None:
    """Give each task the pairs that its votes decide, and account for every vote in the ledger."""
    ledger = dataset.ledger
    finder = _TaskFinder(dataset)

    votes_by_pair = defaultdict[tuple[int, frozenset[str]], list[PairVote]](list)
    for vote in votes:
        position = finder.position_for(vote)
        if position is None:
            ledger.leave_out_vote(Reason.VOTE_WITHOUT_TASK, vote.trace)
        else:
            votes_by_pair[position, vote.replies].append(vote)

    for (position, _), pair_votes in votes_by_pair.items():
        task = dataset.tasks[position]
        trace = finder.trace_of(task)
        preference = _decide(pair_votes, task, trace, ledger)
        if preference is not None:
            preferences = (*task.reference.preferences, preference)
            reference = replace(task.reference, preferences=preferences)
            dataset.tasks[position] = replace(task, reference=reference)


class _TaskFinder:
    """Finds the task that asks for a vote's prompt. An episode asks for more than one reply."""

    def __init__(self, dataset: Dataset) -> None:
        self._tasks = dataset.tasks
        self._positions_by_prompt = defaultdict[str, list[int]](list)
        for position, task in enumerate(dataset.tasks):
            if not task.episode:
                self._positions_by_prompt[prompt_part_of(task.id)].append(position)

        self._traces_by_task = defaultdict[str, list[int]](list)
        for origin in dataset.ledger.traces:
            for task_id in origin.task_ids:
                self._traces_by_task[task_id].append(origin.trace)

    def position_for(self, vote: PairVote) -> int | None:
        """Return the task's position. Of several with one prompt, the vote's own trace chooses."""
        for position in self._positions_by_prompt.get(prompt_part_of(vote.prompt_id), []):
            task = self._tasks[position]
            if vote.trace is None or vote.trace in self._traces_by_task[task.id]:
                return position
        return None

    def trace_of(self, task: Task) -> int:
        """Return the primary key of the latest trace that gives the task."""
        return self._traces_by_task[task.id][-1]


def _decide(
    votes: Sequence[PairVote], task: Task, trace: int, ledger: CoverageLedger
) -> tuple[Reply, Reply] | None:
    """Return the preferred reply and the other one, by the most trusted source that voted."""
    source = max((vote.source for vote in votes), key=SOURCES_BY_TRUST.index)
    deciding = [vote for vote in votes if vote.source == source]
    ledger.leave_out("labels", Reason.OVERRULED, [trace] * (len(votes) - len(deciding)))

    winner = _plurality(deciding)
    losers = [text for text in votes[0].replies if text != winner]
    if winner is None or not losers:
        ledger.leave_out("labels", Reason.TIED_VOTE, [trace] * len(deciding))
        return None

    preferred = Reply.of_content(winner)
    other = Reply.of_content(losers[0])
    if _is_right_reply(other, task.reference):
        ledger.leave_out("labels", Reason.OUTVOTED, [trace] * len(deciding))
        return None

    for vote in deciding:
        if vote.preferred == winner:
            ledger.votes.append(Origin(trace, (task.id,)))
        else:
            ledger.leave_out_vote(Reason.OUTVOTED, trace)
    return preferred, other


def _plurality(votes: Sequence[PairVote]) -> str | None:
    """Return the reply with more votes than the other, and than a tie."""
    counts = Counter(vote.preferred for vote in votes)
    most_votes = max(counts.values())
    leaders = [choice for choice, count in counts.items() if count == most_votes]
    return leaders[0] if len(leaders) == 1 else None


def _is_right_reply(reply: Reply, reference: Reference) -> bool:
    return reference.reply is not None and reference.reply.says_the_same(reply)
