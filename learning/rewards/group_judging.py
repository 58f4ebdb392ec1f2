"""Decides which calls a judge gets for a training step, and for validation.

- The judged terms that are trained on share one call for each group.
- A group whose replies are all alike gets no such call, since it could give no gradient.
- Audit terms have a call of their own, and only for a sample of the groups.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from learning.rewards.group_question import GroupQuestion, JudgedTerm, Verdicts, ask_about_groups
from learning.rewards.judge import score_judged, text_to_judge
from learning.rewards.judge_client import Judge
from learning.rewards.rank import score_ranked
from learning.rewards.score import Score
from learning.rewards.similar_tasks import Precedent
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric
from learning.rewards.truncation import batches_that_fit
from learning.types import Answer, Task, digest
from learning.types.json_values import parse_if_json

AUDITED_GROUPS = 16
"""The most groups of a step that audit terms score. The hack watch pools three steps."""
SKIPPED_AS_ALIKE = Score(reason="The group's replies are all alike, so the judge was not asked.")


@dataclass(frozen=True)
class AnswerGroup:
    """The distinct answers that were sampled for one task."""

    task: Task
    answers: Sequence[Answer]
    is_for_training: bool
    """Whether its answers are compared with each other. In validation, there is only one."""
    is_alike: bool

    @property
    def texts(self) -> list[str]:
        return [text_to_judge(answer) for answer in self.answers]


def are_alike(answers: Sequence[Answer]) -> bool:
    """Say whether the answers are all equal as JSON, or but for their whitespace."""
    return len({_normalised(text_to_judge(answer)) for answer in answers}) <= 1


def _normalised(text: str) -> str:
    value = parse_if_json(text)
    if isinstance(value, str):
        return " ".join(text.split())
    return json.dumps(value, sort_keys=True)


def judge_groups(
    judge: Judge, rubric: Rubric, groups: Sequence[AnswerGroup]
) -> dict[str, list[Score]]:
    """Return each judge and rank term's scores by its name, with one for each answer in order."""
    terms = [term for term in rubric.terms if isinstance(term, JudgeTerm | RankTerm)]
    trained_terms = [term for term in terms if term.role != "audit"]
    audit_terms = [term for term in terms if term.role == "audit"]

    # The audit sees neither the trained criteria nor the precedents, so it cannot echo them.
    judged = [position for position, group in enumerate(groups) if not _is_skipped(group)]
    verdicts = _ask(judge, trained_terms, groups, judged, with_precedents=True)
    audits = _ask(judge, audit_terms, groups, _audit_sample(groups), with_precedents=False)

    scores: dict[str, list[Score]] = {term.name: [] for term in terms}
    for position, group in enumerate(groups):
        given = verdicts[position] | audits[position]
        texts = group.texts
        for term in terms:
            is_skipped = _is_skipped(group) and term.role != "audit"
            unasked = SKIPPED_AS_ALIKE if is_skipped else Score()
            scores[term.name] += [given.get((term.name, text), unasked) for text in texts]
    return scores


def _is_skipped(group: AnswerGroup) -> bool:
    return group.is_for_training and group.is_alike


def _audit_sample(groups: Sequence[AnswerGroup]) -> list[int]:
    """Return the positions of the groups to audit, which are chosen without a look at the replies.

    So groups that are alike are audited too. A policy that has settled on a hack gives only those.
    """
    positions = [position for position, group in enumerate(groups) if group.is_for_training]
    positions.sort(key=lambda position: digest(groups[position].task.id))
    return positions[:AUDITED_GROUPS]


def _ask(
    judge: Judge,
    terms: Sequence[JudgedTerm],
    groups: Sequence[AnswerGroup],
    positions: Sequence[int],
    *,
    with_precedents: bool,
) -> list[Verdicts]:
    """Ask about the groups at these positions. Return every group's verdicts, which may be none."""
    verdicts: list[Verdicts] = [{} for _ in groups]
    if not terms:
        return verdicts

    chosen = {position: groups[position] for position in positions}
    if judge.needs_separate_calls:
        for term in terms:
            _add_separate_verdicts(verdicts, judge, term, chosen)
        return verdicts

    precedents = _precedents(judge, chosen) if with_precedents else {}
    questions = []
    owners = []
    for position, group in chosen.items():
        for question in _questions(judge, terms, group, precedents.get(position, [])):
            questions.append(question)
            owners.append(position)
    for position, given in zip(owners, ask_about_groups(judge, questions), strict=True):
        verdicts[position].update(given)
    return verdicts


def _add_separate_verdicts(
    verdicts: list[Verdicts], judge: Judge, term: JudgedTerm, groups: dict[int, AnswerGroup]
) -> None:
    """Score with one term, by the requests that a trial makes."""
    answers = [answer for group in groups.values() for answer in group.answers]
    if isinstance(term, RankTerm):
        scores = iter(score_ranked(judge, term, answers))
    else:
        scores = iter(score_judged(judge, term, answers))

    for position, group in groups.items():
        for text in group.texts:
            verdicts[position][term.name, text] = next(scores)


def _precedents(judge: Judge, groups: dict[int, AnswerGroup]) -> dict[int, list[Precedent]]:
    if judge.similar_tasks is None:
        return {}
    tasks = {position: group.task for position, group in groups.items() if group.is_for_training}
    precedents = judge.similar_tasks.precedents_for(list(tasks.values()))
    return dict(zip(tasks, precedents, strict=True))


def _questions(
    judge: Judge, terms: Sequence[JudgedTerm], group: AnswerGroup, precedents: Sequence[Precedent]
) -> list[GroupQuestion]:
    """Return one question, unless the replies are too many or too long for one."""
    texts = sorted(set(group.texts))
    if len(texts) < 2 or group.is_alike:
        terms = [term for term in terms if not isinstance(term, RankTerm)]

    batches = batches_that_fit(texts, judge.max_characters)
    parts = [(terms, texts)]
    if len(batches) > 1:
        # A ranking needs all the replies at once, even if they must be shortened for that.
        rank_terms = [term for term in terms if isinstance(term, RankTerm)]
        judge_terms = [term for term in terms if isinstance(term, JudgeTerm)]
        parts = [(rank_terms, texts)]
        parts += [(judge_terms, batch) for batch in batches]

    return [
        GroupQuestion.of(judge, part_terms, group.task, part_texts, precedents)
        for part_terms, part_texts in parts
        if part_terms and part_texts
    ]
