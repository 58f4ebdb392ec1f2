"""The job behind "Fix this". It reads only the training split."""

from contextlib import suppress

from learning.datasets.task_ids import prompt_ids
from learning.errors import UserError
from learning.problems.clustering import most_similar
from learning.problems.naming import keywords
from learning.rewards.drafting import draft_terms
from learning.rewards.terms import JudgeExample, JudgeTerm
from learning.types.json_values import storable
from webapp.core.jobs import JobLost, State
from webapp.datasets.leakage import reserved_prompt_ids
from webapp.problems.descriptions import question_and_reply, text_of_failure, typical_labels
from webapp.problems.embedding import embed
from webapp.problems.holding import holding
from webapp.problems.models import FixJob, Problem
from webapp.projects.models import Project
from webapp.review.models import Queue
from webapp.rubrics.judges import has_own_judge, judge_for
from webapp.traces.models import Label, Split, Trace
from webapp.traces.splits import fix_splits

_SIMILAR_QUEUED = 50
_TRACES_SEARCHED = 2000
_FAILURES_COMPARED = 50
_FAILURES_DRAFTED_FROM = 12
_EXAMPLES_IN_A_TERM = 3
_TRACES_PER_FETCH = 100

_Example = tuple[Label, Trace]


def run_fix(job: FixJob) -> None:
    """Queue the similar conversations, and then draft the term, which may wait for a judge."""
    problem = job.problem
    examples = _usable_examples(problem)
    if not examples:
        raise UserError(
            "Its failures all have prompts that are kept for evaluation, so none may shape a fix."
        )

    with suppress(JobLost):
        similar_pks = sorted({*_similar_traces(job.project, examples), *_reviewed_so_far(problem)})
        with holding(job):
            _queue_for_review(problem, similar_pks)

        term, judge_error = _draft_term(problem, examples[:_FAILURES_DRAFTED_FROM])
        with holding(job):
            problem.stored_term = storable(term.model_dump(mode="json", exclude_none=True), set())
            problem.save(update_fields=["stored_term"])
            job.end(State.DONE, judge_error)


def _usable_examples(problem: Problem) -> list[_Example]:
    """Return typical training failures, without those whose prompt is also in another split."""
    fix_splits(problem.project)
    reserved = reserved_prompt_ids(problem.project, Split.TRAIN)
    examples = []
    for label in typical_labels(problem):
        trace = label.trace
        if trace is None:
            continue
        id_by_turn = prompt_ids(trace.messages)
        if reserved.isdisjoint(
            id_by_turn[turn] for turn in id_by_turn if label.turn in (None, turn)
        ):
            examples.append((label, trace))
        if len(examples) == _FAILURES_COMPARED:
            break
    return examples


def _similar_traces(project: Project, examples: list[_Example]) -> list[int]:
    """Return the unlabelled training traces whose openings are most like the failures'."""
    labelled = project.labels.exclude(trace=None).values("trace")
    traces = project.traces.filter(split=Split.TRAIN, split_fixed=True, incomplete=False)
    latest = traces.exclude(pk__in=labelled).only("project", "messages", "tools").order_by("-pk")
    openings = {
        trace.pk: _opening(trace) for trace in latest[:_TRACES_SEARCHED].iterator(_TRACES_PER_FETCH)
    }
    if not openings:
        return []

    failed = embed([_opening(trace) for _, trace in examples])
    rows = most_similar(embed(list(openings.values())), failed, _SIMILAR_QUEUED)
    pks = list(openings)
    return sorted(pks[row] for row in rows)


def _reviewed_so_far(problem: Problem) -> list[int]:
    """Return the traces that were queued earlier and have a label now. A renewal keeps them."""
    labels = problem.project.labels.filter(trace__in=problem.similar_traces)
    return list(labels.values_list("trace", flat=True))


def _opening(trace: Trace) -> str:
    opening, _ = question_and_reply(trace, turn=None)
    return opening


def _queue_for_review(problem: Problem, trace_pks: list[int]) -> None:
    project = problem.project
    queue = None
    if trace_pks:
        list_name = f"problem-{problem.pk}-similar"
        description = f"These traces are like the failures of problem {problem.pk}."
        project.saved_lists.update_or_create(
            name=list_name, defaults={"description": description, "traces": trace_pks}
        )
        queue, _ = project.queues.update_or_create(
            name=f"Problem {problem.pk}: similar conversations",
            closed=False,
            defaults={"filter": {"saved_list": list_name}},
        )
    else:
        Queue.objects.filter(pk=problem.review_queue_id or 0).update(closed=True)

    problem.similar_traces = trace_pks
    problem.review_queue = queue
    problem.save(update_fields=["similar_traces", "review_queue"])


def _draft_term(problem: Problem, examples: list[_Example]) -> tuple[JudgeTerm, str]:
    """Return a term by the judge or else from keywords, with the judge's error if it failed."""
    project = problem.project
    descriptions = [text_of_failure(label).description for label, _ in examples]
    origin = {"drafted_from": sorted({trace.external_id for _, trace in examples})}

    judge_error = ""
    if has_own_judge(project):
        try:
            term, *_ = draft_terms(judge_for(project), messages=[], notes=descriptions)
            return term.model_copy(update=origin), ""
        except UserError as error:
            judge_error = f"The judge could not draft the term, so it is from keywords. {error}"

    # The failures' own words go only into the examples, which an erasure can take out of a rubric.
    criterion = "The reply does not make the mistake that the bad examples have in common."
    if words := keywords(descriptions, embed, min_count=2):
        criterion += f" Its keywords are: {', '.join(words)}."
    term = JudgeTerm(
        name=f"Avoids problem {problem.pk}",
        criterion=criterion,
        examples=[_judge_example(*example) for example in examples[:_EXAMPLES_IN_A_TERM]],
    )
    return term.model_copy(update=origin), judge_error


def _judge_example(label: Label, trace: Trace) -> JudgeExample:
    text = text_of_failure(label)
    return JudgeExample(
        conversation=text.question,
        reply=text.reply,
        verdict="bad",
        note=text.note,
        trace_id=trace.external_id,
    )
