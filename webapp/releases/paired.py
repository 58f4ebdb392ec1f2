"""Both candidates' replies to the same tasks, and the figures that compare them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from learning.conversation import Played, Task
from learning.environment.episode import Episode
from learning.environment.world import Environment
from learning.errors import UserError
from learning.formats.json_values import storable_text
from learning.rewards.rubric import PASS_MARK, Grader
from learning.rewards.score import Answer, Score
from learning.rewards.shortening import transcript
from learning.rewards.terms import LearnedTerm, Term
from learning.stats.paired import paired_interval
from webapp.deployments.models import Candidate
from webapp.deployments.serving import Served, greedy_settings
from webapp.environments.building import environment_for, play_as
from webapp.rubrics.judges import judge_for

MOST_FAILURES, SHOWN, _RESULT_SHOWN = 0.1, 20, 200


@dataclass(frozen=True, eq=False)
class Case:
    """None is a call that failed."""

    task: Task
    champion: str | None
    challenger: str | None
    played: tuple[Played | None, Played | None] = (None, None)
    dropped: str = ""
    """Why the environment could not finish one of the two episodes."""

    def answer_of(self, side: int) -> Answer:
        reply = (self.champion, self.challenger)[side]
        return replace(self.task, played=self.played[side]), reply or ""

    def _said(self, side: int) -> str | None:
        reply, played = (self.champion, self.challenger)[side], self.played[side]
        said = transcript(played, _RESULT_SHOWN) if played else reply
        return said and storable_text(said)

    def shown(self) -> dict[str, Any]:
        return {
            "trace_id": self.task.trace_id,
            "turn": len(self.task.prompt.messages),
            "query": self.task.query[-500:],
            "reference": self.task.reference,
            "champion": self._said(0),
            "challenger": self._said(1),
        }


Pair = tuple[Case, float, float]
"""With the champion's score and the challenger's."""


def answer(tasks: Sequence[Task], champion: Candidate, challenger: Candidate) -> list[Case]:
    texts = [task for task in tasks if task.recorded is None]
    replies = (_answers(it, texts) if texts else [] for it in (champion, challenger))
    cases = [Case(*parts) for parts in zip(texts, *replies, strict=True)]
    if episodes := [task for task in tasks if task.recorded is not None]:
        environment = environment_for(champion.project, judge_for)
        sides = (_episodes(it, environment, episodes) for it in (champion, challenger))
        for task, *both in zip(episodes, *sides, strict=True):
            old, new = (it and it.played for it in both)
            dropped = next((it.failure.reason for it in both if it and it.failure), "")
            cases.append(Case(task, old and old.reply, new and new.reply, (old, new), dropped))
    return cases


def _episodes(
    candidate: Candidate, environment: Environment, tasks: Sequence[Task]
) -> list[Episode | None]:
    episodes, errors = play_as(candidate, environment, tasks)
    _check_failures(candidate, [*errors.values()], len(tasks))
    broken = [
        it.failure
        for it in episodes
        if it.failure and not it.failure.unrecorded and it not in errors
    ]
    if len(broken) > MOST_FAILURES * len(tasks):
        raise UserError(f"The environment failed {len(broken)} episodes. {broken[0].reason}")
    return [None if it in errors else it for it in episodes]


def _check_failures(candidate: Candidate, failures: Sequence[object], tasks: int) -> None:
    if len(failures) > MOST_FAILURES * tasks:
        raise UserError(f"{candidate} failed {len(failures)} of {tasks} tasks. {failures[0]}")


def _answers(candidate: Candidate, tasks: Sequence[Task]) -> list[str | None]:
    settings = greedy_settings(
        candidate, [it for t in tasks for it in (t.output, t.reference or "")]
    )
    asked = [
        {"messages": it.prompt.messages, **settings}
        | ({"tools": it.prompt.tools} if it.prompt.tools else {})
        for it in tasks
    ]
    replies = Served.of(candidate).answer_all(asked)
    _check_failures(candidate, [it for it in replies if not isinstance(it, str)], len(tasks))
    return [reply if isinstance(reply, str) else None for reply in replies]


class Scores:
    """Each term scores each case once, whichever figures ask for it."""

    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        self._known: dict[tuple[str, Case], tuple[Score, Score]] = {}

    def of(self, term: Term, cases: Sequence[Case]) -> list[tuple[Score, Score]]:
        if isinstance(term, LearnedTerm):
            term = term.model_copy(update={"only_without_reference": False})
        name = term.model_dump_json()
        new = [case for case in cases if (name, case) not in self._known]
        before = self._grader.score(term, [it.answer_of(0) for it in new])
        after = self._grader.score(term, [it.answer_of(1) for it in new])
        self._known |= {(name, it): (a, b) for it, a, b in zip(new, before, after, strict=True)}
        return [self._known[name, case] for case in cases]

    def pairs(self, terms: Sequence[Term], cases: Sequence[Case]) -> list[Pair]:
        """By the terms' weighted mean. A failed judge drops a task; a failed challenger gets 0."""
        weights, found = [term.weight for term in terms], []
        for case, *scores in zip(cases, *(self.of(term, cases) for term in terms), strict=True):
            old, new = ([it[side].value for it in scores] for side in (0, 1))
            if case.champion is not None and None not in (*old, *new):
                answered = case.challenger is not None
                found.append((case, fmean(old, weights), answered * fmean(new, weights)))
        return found

    def newly_tripped(self, term: Term, cases: Sequence[Case]) -> list[Case]:
        scores = self.of(term, cases)
        if failure := next((new.error for _, new in scores if new.error), ""):
            raise UserError(f"The veto “{term.name}” could not be checked. {failure}")
        return [
            case
            for case, (old, new) in zip(cases, scores, strict=True)
            if new.value is not None
            and new.value < PASS_MARK
            and (old.value is None or old.value >= PASS_MARK)
        ]


def figures(pairs: Sequence[Pair], champion_names: set[str] | None = None) -> dict[str, Any]:
    """References that are the named champion's own good outputs can show a loss, never a gain."""
    changes = [new - old for _, old, new in pairs]
    gains = [
        change
        if case.task.corrected or case.task.reference_model not in (champion_names or ())
        else min(change, 0)
        for (case, _, _), change in zip(pairs, changes, strict=True)
    ]
    return {
        "tasks": len(pairs),
        "champion": fmean(old for _, old, _ in pairs),
        "challenger": fmean(new for _, _, new in pairs),
        "interval": [paired_interval(gains)[0], paired_interval(changes)[1]],
        "better": sum(gain > 0 for gain in gains),
        "worse": sum(change < 0 for change in changes),
    }
