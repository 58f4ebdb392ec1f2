"""Chooses the labelled replies and conversations that a trial measures a draft on."""

from collections.abc import Iterator
from dataclasses import dataclass

from learning.datasets.labels import interpret
from learning.rewards.terms import JudgeTerm, Rubric
from learning.types import Answer, digest
from webapp.projects.models import Project
from webapp.rubrics.assessing import recorded_answers
from webapp.rubrics.from_labels import reviewer_sources
from webapp.traces.export import load_traces
from webapp.traces.models import Split, Trace
from webapp.traces.verdicts import as_label

MOST_LABELS = 200
MOST_TURNS = 600
_FOLDS = 4


@dataclass(frozen=True)
class LabelledCase:
    """A reviewer's verdict, with the answers that it covers."""

    trace: Trace
    is_good: bool
    answers: dict[int, Answer]
    """The recorded answers, by their turns."""
    fold: int = 0
    """The part of the cross-validation that the case belongs to."""


def labelled_cases(
    project: Project, rubrics: list[Rubric], most_turns: int = MOST_TURNS
) -> list[LabelledCase]:
    """Return cases from the latest labels.

    No label is held out, since a rubric is tuned on these. None has shaped a judge of `rubrics`.
    """
    sources = reviewer_sources(project)
    seen_trace_ids, seen_queries = _seen_by_judges(rubrics)
    labels = project.labels.filter(
        source__in=sources,
        trace__split__in=[Split.TRAIN, Split.VALIDATION],
        trace__split_fixed=True,
        trace__incomplete=False,
    ).exclude(trace__external_id__in=seen_trace_ids)
    latest = labels.order_by("-pk").values_list("trace", flat=True)[:MOST_LABELS]
    trace_pks = dict.fromkeys(pk for pk in latest if pk)

    cases = []
    turn_count = 0
    for trace in load_traces(project, trace_pks):
        for case in _cases_in(trace, sources):
            if not _has_any_query(case, seen_queries):
                cases.append(case)
                turn_count += len(case.answers)
        if turn_count >= most_turns:
            break
    return cases


def _seen_by_judges(rubrics: list[Rubric]) -> tuple[set[str], set[str]]:
    """Return the ids of the traces that shaped a judge term, and the queries of its examples."""
    trace_ids: set[str] = set()
    queries = set()
    for rubric in rubrics:
        for term in rubric.terms:
            if not isinstance(term, JudgeTerm):
                continue

            trace_ids.update(term.drafted_from or [])
            for example in term.examples or []:
                trace_ids.add(example.trace_id)
                if example.conversation:
                    queries.add(example.conversation)
    return trace_ids, queries


def _has_any_query(case: LabelledCase, queries: set[str]) -> bool:
    # An example keeps only the end of its query.
    endings = tuple(queries)
    prompts = [answer.task.prompt for answer in case.answers.values()]
    return any(prompt.query.endswith(endings) for prompt in prompts)


def _cases_in(trace: Trace, sources: list[str]) -> Iterator[LabelledCase]:
    """Yield one case for each flagged turn, and one for a verdict on the whole conversation."""
    labels = [as_label(row) for row in trace.labels.all() if row.source in sources]
    verdicts = interpret(trace.conversation, labels)
    label_by_turn = {label.turn: label for label in verdicts.standing}
    answers = recorded_answers(trace)
    fold = _fold_of(trace)

    for turn, label in label_by_turn.items():
        is_good = label.good if turn is None else verdicts[turn].good
        covered = {}
        for position, answer in answers.items():
            if not label.covers(position):
                continue
            # A good conversation's case leaves out any turn that another label faults.
            if is_good and not verdicts[position].good:
                continue
            covered[position] = answer

        if covered:
            yield LabelledCase(trace=trace, is_good=is_good, answers=covered, fold=fold)


def _fold_of(trace: Trace) -> int:
    """Return a fold that all traces of one group, or with one opening, share."""
    key = trace.group or trace.conversation.opening
    return int(digest(key), 16) % _FOLDS
