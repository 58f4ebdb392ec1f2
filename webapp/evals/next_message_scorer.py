"""Flags replies by what their user wrote next."""

import uuid
from collections.abc import Sequence
from itertools import islice

from learning.clients.inference import InferenceError
from learning.rewards.judge_client import score_or_error
from learning.rewards.next_message import AnsweredReply, Reaction, answered_replies, read_reactions
from learning.rewards.score import Score
from learning.rewards.truncation import cut_middle
from webapp.evals.outcomes import Flag, Outcome
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_for
from webapp.traces.models import Trace, Verdict

_LONGEST_NOTE = 1000
_VERDICT_AND_REASON = {
    Reaction.COMPLAINT: (Verdict.BAD, "The user objected"),
    Reaction.REPEAT: (Verdict.BAD, "The user asked again"),
    Reaction.THANKS: (Verdict.GOOD, "The user was pleased"),
}


class NextMessageScorer:
    """The `Scorer` that fails a trace in which the user objected to a reply, or asked again.

    It passes one in which the user was only pleased. With no reaction, there is no verdict.
    """

    def __init__(self, project: Project) -> None:
        self._judge = judge_for(project)

    def score(self, traces: Sequence[Trace]) -> list[Outcome]:
        replies_by_trace = [answered_replies(trace.conversation) for trace in traces]
        all_replies = [reply for replies in replies_by_trace for reply in replies]
        reactions = iter(read_reactions(self._judge, all_replies))
        return [
            _outcome(replies, list(islice(reactions, len(replies)))) for replies in replies_by_trace
        ]

    def judge_is_up(self) -> bool:
        reply = AnsweredReply(0, [], "Hello.", f"Thank you. ({uuid.uuid4()})")
        [reaction] = read_reactions(self._judge, [reply])
        return not (isinstance(reaction, InferenceError) and reaction.transient)


def _outcome(replies: list[AnsweredReply], reactions: list[Reaction | InferenceError]) -> Outcome:
    flags = []
    errors = []
    for reply, reaction in zip(replies, reactions, strict=True):
        if isinstance(reaction, InferenceError):
            errors.append(reaction)
        elif reaction in _VERDICT_AND_REASON:
            verdict, reason = _VERDICT_AND_REASON[reaction]
            words = cut_middle(reply.next_message, _LONGEST_NOTE)
            flags.append(Flag(verdict, reply.turn, note=words, reason=reason))

    if errors:
        # What could be read is still flagged. An error that may pass has the trace tried again.
        error = max(errors, key=lambda error: error.transient)
        return Outcome(score_or_error(error), flags)
    if not flags:
        return Outcome(Score())
    was_pleased = all(flag.verdict == Verdict.GOOD for flag in flags)
    return Outcome(Score(1.0 if was_pleased else 0.0), flags)
