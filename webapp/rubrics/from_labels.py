"""Turns reviewers' labels into a judge's examples, or into drafts of terms."""

from itertools import chain, zip_longest

from learning.datasets.task_ids import prompt_ids
from learning.errors import UserError
from learning.rewards.drafting import draft_terms
from learning.rewards.terms import JudgeExample, JudgeTerm
from webapp.datasets.leakage import reserved_prompt_ids
from webapp.projects.models import Project
from webapp.rubrics.assessing import answers_in
from webapp.rubrics.judges import judge_for
from webapp.traces.lookups import find
from webapp.traces.models import Label, Source, Split, Verdict
from webapp.traces.splits import fix_splits
from webapp.traces.verdicts import standing_by_trace

_EXAMPLES_OF_EACH = 3
_LONGEST = 600
_SEARCHED = 100
_MOST_NOTES = 20


def people_of(project: Project) -> list[str]:
    """Reviewers, and a simulated reviewer where the project trains on one."""
    return [Source.REVIEWER, *{Source.SIMULATED.value} & set(project.preferences.training_sources)]


def _training_labels(project: Project, verdict: Verdict) -> list[Label]:
    """The latest first, without those that a later one overrules."""
    fix_splits(project)
    sources = people_of(project)
    labels = project.labels.filter(source__in=sources, trace__split=Split.TRAIN, evidence=False)
    recent = labels.select_related("trace").order_by("-pk")[:_SEARCHED]
    on_same_traces = labels.filter(trace__in={label.trace_id for label in recent})
    standing = {label.id for own in standing_by_trace(on_same_traces).values() for label in own}
    latest = {(row.trace_id, row.turn): row for row in reversed(recent) if row.pk in standing}
    reserved = reserved_prompt_ids(project, Split.TRAIN)

    def is_free(label: Label) -> bool:
        ids = prompt_ids(label.trace.messages) if label.trace else {}
        return not any(ids[turn] in reserved for turn in ids if label.turn in (None, turn))

    found = (it for it in latest.values() if it.verdict == verdict and is_free(it))
    return sorted(found, key=lambda it: -it.pk)


def examples_from_labels(project: Project) -> list[JudgeExample]:
    """Good and bad in turn, and those with a note first."""
    sides = []
    for verdict in Verdict:
        found = []
        for label in sorted(_training_labels(project, verdict), key=lambda it: not it.note):
            if (
                label.trace
                and label.turn is not None
                and (it := answers_in(label.trace).get(label.turn))
            ):
                texts = {"conversation": it.task.prompt.query[-_LONGEST:]}
                texts["reply"] = it.reply.text[:_LONGEST]
                texts |= {"note": label.note[:_LONGEST], "trace_id": label.trace.external_id}
                found.append(JudgeExample.model_validate(texts | {"verdict": verdict.value}))
        sides.append(found[:_EXAMPLES_OF_EACH])
    if not all(sides):
        raise UserError("Examples need a good and a bad flag on replies in the training split.")
    return [it for it in chain(*zip_longest(*sides)) if it]


def drafts(project: Project, trace_id: str = "") -> list[JudgeTerm]:
    """From one bad example, or else from the system prompt and the reviewers' notes."""
    if trace_id:
        trace, _ = find(project, trace_id)
        if trace is None or trace.split == Split.HELD_OUT:
            raise UserError("Give the id of a trace that is not held out.")
        messages = trace.messages
        bad = list(trace.labels.filter(verdict=Verdict.BAD))
        sources = [trace.external_id]
    else:
        # Not all of them, since the others are to measure the drafts.
        bad = [it for it in _training_labels(project, Verdict.BAD) if it.reason or it.note]
        bad = bad[::2][:_MOST_NOTES]
        sources = sorted({it.trace.external_id for it in bad if it.trace})
        latest = project.traces.filter(split=Split.TRAIN).order_by("-pk").first()
        said = latest.messages if latest else []
        messages = [message for message in said if message["role"] in ("system", "developer")]
    notes = [text for it in bad if (text := f"{it.reason} {it.note}".strip())]
    if not (messages or notes):
        raise UserError("There is no system prompt and no reviewer's note to draft from.")
    terms = draft_terms(judge_for(project), messages, notes)
    return [term.model_copy(update={"drafted_from": sources or None}) for term in terms]
