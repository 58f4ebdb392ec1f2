"""How many traces and labels a run uses, and why it leaves out the rest."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

Kind = Literal["traces", "labels"]
_MAX_LISTED_TRACES = 5000


class Reason(StrEnum):
    """Why a trace or a label is left out. The values are stored, and `EXPLANATIONS` has words."""

    FILTER = "filter"
    OLD = "old"
    INCOMPLETE = "incomplete"
    NO_PROMPT = "no_prompt"
    NOT_TEXT = "not_text"
    TOOLS_OFF = "tools_off"
    RESERVED = "guarded"
    REVIEWER_OFF = "reviewer_off"
    SIMULATED_OFF = "simulated_off"
    USER_OFF = "user_off"
    JUDGE_OFF = "judge_off"
    EVIDENCE = "evidence"
    OVERRULED = "overruled"
    NO_SUCH_TURN = "no_such_turn"
    TOO_LONG = "too_long"
    REFUSED = "refused"
    NO_REWARD = "no_reward"
    NO_GRPO = "no_grpo"
    UNREAD = "unread"
    VOTE_WITHOUT_TASK = "vote_without_task"
    UNREADABLE_VOTE = "unreadable_vote"
    TIED_VOTE = "tied_vote"
    OUTVOTED = "outvoted"
    VOTE_UNREAD = "vote_unread"


_TURN_ON = "In Settings, tick “{}” under “Train on labels from”."
EXPLANATIONS: dict[Reason, tuple[str, str]] = {
    Reason.FILTER: ("Outside the run's filter.", "Widen the filter, under “Traces to train on”."),
    Reason.OLD: (
        "Unlabelled, and older than the latest traces that a run takes.",
        "Label them, or choose them with a filter, under “Traces to train on”.",
    ),
    Reason.INCOMPLETE: (
        "Messages are missing, or the call failed.",
        "See the warning on each trace, and send it again whole.",
    ),
    Reason.NO_PROMPT: (
        "No message comes before the assistant's.",
        "Send the prompt together with the reply.",
    ),
    Reason.NOT_TEXT: (
        "The conversation holds an image, a sound or a file, and only text trains.",
        "Send a version that has only text.",
    ),
    Reason.TOOLS_OFF: (
        "Training on conversations with tools is turned off.",
        "On the Environment page, tick “Train and gate on conversations with tools”.",
    ),
    Reason.RESERVED: (
        "Validation or held-out data has the same prompt.",
        "Nothing is needed: this keeps the evaluation honest.",
    ),
    Reason.REVIEWER_OFF: ("Reviewers' labels do not train.", _TURN_ON.format("Reviewers")),
    Reason.SIMULATED_OFF: (
        "A simulated reviewer's labels do not train.",
        _TURN_ON.format("Simulated"),
    ),
    Reason.USER_OFF: ("End users' thumbs do not train.", _TURN_ON.format("End users")),
    Reason.JUDGE_OFF: ("A judge's labels do not train.", _TURN_ON.format("Judges")),
    Reason.EVIDENCE: (
        "A live test's feedback never trains.",
        "Have a reviewer flag these conversations: list them, and press “Review these”.",
    ),
    Reason.OVERRULED: (
        "A later label, or a more trusted source, says the opposite.",
        "Nothing is needed, unless that label is the wrong one.",
    ),
    Reason.NO_SUCH_TURN: (
        "The label names a turn that has not arrived, or that has no prompt.",
        "Send the rest of the conversation.",
    ),
    Reason.TOO_LONG: (
        "The prompt is longer than max_prompt_tokens, or than the model's context allows.",
        "Raise “Longest prompt, tokens” or leave it empty, or name a “Base model” with a longer "
        "context.",
    ),
    Reason.REFUSED: (
        "The model's chat template forbids something in the conversation.",
        "Name a “Base model” whose template allows it.",
    ),
    Reason.NO_REWARD: (
        "No reward term can score the task, since it has no reference.",
        "On the Rubric page, add the term “An LLM judges it”. Or flag 8 replies good and one bad, "
        "so that the term “It is like the replies flagged good” can be fitted.",
    ),
    Reason.NO_GRPO: (
        "It gives no warm-start example, and this run samples no task.",
        "Set “GRPO steps” above 0. A run for your own loop never samples these tasks.",
    ),
    Reason.UNREAD: (
        "No term of the rubric reads this label.",
        "On the Rubric page, add the term “It agrees with the reference”, “It is like the replies "
        "flagged good” or “An LLM judges it”.",
    ),
    Reason.VOTE_WITHOUT_TASK: (
        "No task of this run asks for the one reply that the side-by-side vote is about.",
        "Send the pair's conversation as a trace, or widen the filter. Episodes take no votes.",
    ),
    Reason.UNREADABLE_VOTE: (
        "The side-by-side vote's verdict could not be read.",
        "Post the vote again under another voter's name, or have a reviewer vote.",
    ),
    Reason.TIED_VOTE: (
        "The side-by-side votes prefer neither reply.",
        "Nothing is needed, unless one is better: then have another reviewer vote.",
    ),
    Reason.OUTVOTED: (
        "More votes, or a flag or correction, go against this side-by-side vote.",
        "Nothing is needed, unless those are wrong.",
    ),
    Reason.VOTE_UNREAD: (
        "Only the learned term reads side-by-side votes, and it scores no task of this run.",
        "On the Rubric page, add the term “It is like the replies flagged good”. It needs 8 "
        "decided pairs, or 8 good replies.",
    ),
}
"""Each reason in words, and its remedy."""


@dataclass(frozen=True, slots=True)
class Origin:
    """A trace or a label, with the ids of the tasks and examples that it bears on."""

    trace: int
    """The primary key of its trace."""
    task_ids: tuple[str, ...]


@dataclass
class LeftOut:
    """The traces, or the labels, that are left out for one reason."""

    kind: Kind
    reason: Reason
    count: int = 0
    traces: list[int] = field(default_factory=list)
    """The primary keys of the traces of the first few thousand."""


@dataclass
class CoverageLedger:
    """An account of a split, in which every trace and label is either an origin or left out."""

    traces: list[Origin] = field(default_factory=list)
    labels: list[Origin] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    votes: list[Origin] = field(default_factory=list)
    """The side-by-side votes behind the tasks' preferences. Coverage counts them as labels."""

    def leave_out(self, kind: Kind, reason: Reason, traces: Sequence[int]) -> None:
        """Count one trace or label for each of `traces`."""
        if not traces:
            return
        row = self._row_for(kind, reason)
        row.count += len(traces)
        free_places = _MAX_LISTED_TRACES - len(row.traces)
        row.traces += traces[:free_places]

    def leave_out_vote(self, reason: Reason, trace: int | None) -> None:
        """Count a side-by-side vote as a label that is left out. A posted pair has no trace."""
        if trace is None:
            self._row_for("labels", reason).count += 1
        else:
            self.leave_out("labels", reason, [trace])

    def _row_for(self, kind: Kind, reason: Reason) -> LeftOut:
        for row in self.left_out:
            if row.kind == kind and row.reason == reason:
                return row
        row = LeftOut(kind, reason)
        self.left_out.append(row)
        return row


@dataclass(frozen=True)
class Count:
    """How many traces or labels there are, and how many of them a run uses."""

    total: int
    used: int


@dataclass(frozen=True)
class Coverage:
    """What a run uses of its split, and why it leaves out the rest."""

    traces: Count
    labels: Count
    left_out: list[LeftOut]


@dataclass(frozen=True)
class TaskUsage:
    """What a run makes of the tasks and examples, by their ids."""

    used: Collection[str]
    labels_matter: Collection[str]
    """The ids whose labels can change an example, a reward or a share of the draws."""
    reasons: Mapping[str, Reason]
    """Why each of the others is not used."""
    votes_matter: Collection[str] = ()
    """The ids whose preferences can change a reward."""


def measure_coverage(ledger: CoverageLedger, usage: TaskUsage) -> Coverage:
    """Count the traces and labels that a run uses, given what it makes of their tasks."""
    # Rows are added to a copy, so that the caller's ledger stays as it was.
    rows = [replace(row, traces=list(row.traces)) for row in ledger.left_out]
    unused = CoverageLedger(left_out=rows)

    used_votes = 0
    for vote in ledger.votes:
        if any(task_id in usage.votes_matter for task_id in vote.task_ids):
            used_votes += 1
        else:
            unused.leave_out_vote(_why_vote_unused(vote, usage), vote.trace)

    def count(kind: Kind, origins: list[Origin], used_ids: Collection[str]) -> Count:
        used = 0
        for origin in origins:
            if any(task_id in used_ids for task_id in origin.task_ids):
                used += 1
            else:
                unused.leave_out(kind, _why_unused(origin, usage), [origin.trace])
        left_out = sum(row.count for row in unused.left_out if row.kind == kind)
        return Count(total=used + left_out, used=used)

    traces = count("traces", ledger.traces, usage.used)
    labels = count("labels", ledger.labels, usage.labels_matter)
    labels = Count(total=labels.total + used_votes, used=labels.used + used_votes)
    return Coverage(traces, labels, sorted(unused.left_out, key=_traces_then_commonest))


def _why_unused(origin: Origin, usage: TaskUsage) -> Reason:
    for task_id in origin.task_ids:
        if task_id in usage.reasons:
            return usage.reasons[task_id]
    return Reason.UNREAD


def _why_vote_unused(vote: Origin, usage: TaskUsage) -> Reason:
    reason = _why_unused(vote, usage)
    if reason in (Reason.UNREAD, Reason.NO_REWARD):
        return Reason.VOTE_UNREAD
    return reason


def _traces_then_commonest(row: LeftOut) -> tuple[bool, int]:
    return row.kind != "traces", -row.count
