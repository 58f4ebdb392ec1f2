"""Turns reviewers' labels into a judge's examples, or into drafts of terms."""

from itertools import zip_longest

from learning.datasets.task_ids import prompt_ids
from learning.errors import UserError
from learning.rewards.drafting import draft_terms
from learning.rewards.terms import JudgeExample, JudgeTerm
from learning.types import Message
from webapp.datasets.gathering import gather
from webapp.datasets.leakage import reserved_prompt_ids
from webapp.projects.models import Project
from webapp.rubrics.assessing import recorded_answers
from webapp.rubrics.judges import judge_for
from webapp.traces.lookups import find_trace
from webapp.traces.models import Label, Source, Split, Verdict
from webapp.traces.splits import fix_splits
from webapp.traces.verdicts import standing_by_trace

_EXAMPLES_OF_EACH_VERDICT = 3
_LONGEST_TEXT = 600
_LABELS_SEARCHED = 100
_MOST_NOTES = 20


def reviewer_sources(project: Project) -> list[str]:
    """Return the sources that count as reviewers: the simulated one too, if it is trained on."""
    sources = [Source.REVIEWER.value]
    if Source.SIMULATED.value in project.preferences.training_sources:
        sources.append(Source.SIMULATED.value)
    return sources


def good_replies(project: Project) -> list[str]:
    """Return the text of each training task's reference, unless that calls a tool."""
    texts = []
    for task in gather(project, Split.TRAIN).tasks:
        reply = task.reference.reply
        if reply and not reply.calls:
            texts.append(reply.content)
    return texts


def examples_from_labels(project: Project) -> list[JudgeExample]:
    """Return good and bad examples in turn."""
    examples_by_verdict = [_examples_of(project, verdict) for verdict in Verdict]
    if not all(examples_by_verdict):
        raise UserError("Examples need a good and a bad flag on replies in the training split.")

    examples = []
    for one_of_each in zip_longest(*examples_by_verdict):
        examples += [example for example in one_of_each if example]
    return examples


def draft_from_trace(project: Project, trace_id: str) -> list[JudgeTerm]:
    """Have the judge draft terms from one conversation that went wrong, and its labels."""
    trace, _ = find_trace(project, trace_id)
    if trace is None or trace.split == Split.HELD_OUT:
        raise UserError("Give the id of a trace that is not held out.")

    labels = list(trace.labels.filter(verdict=Verdict.BAD))
    return _draft(project, trace.messages, labels, trace_ids=[trace.external_id])


def draft_from_notes(project: Project) -> list[JudgeTerm]:
    """Have the judge draft terms from the system prompt, and reviewers' notes on bad replies."""
    bad_labels = _training_labels(project, Verdict.BAD)
    explained = [label for label in bad_labels if label.reason or label.note]
    # Every other label is left out, so that some remain to measure the drafts.
    labels = explained[::2][:_MOST_NOTES]

    trace_ids = {label.trace.external_id for label in labels if label.trace}
    return _draft(project, _latest_instructions(project), labels, trace_ids=sorted(trace_ids))


def _draft(
    project: Project, messages: list[Message], labels: list[Label], trace_ids: list[str]
) -> list[JudgeTerm]:
    notes = []
    for label in labels:
        note = f"{label.reason} {label.note}".strip()
        if note:
            notes.append(note)
    if not messages and not notes:
        raise UserError("There is no system prompt and no reviewer's note to draft from.")

    terms = draft_terms(judge_for(project), messages, notes)
    origin = {"drafted_from": trace_ids or None}
    return [term.model_copy(update=origin) for term in terms]


def _latest_instructions(project: Project) -> list[Message]:
    trace = project.traces.filter(split=Split.TRAIN).order_by("-pk").first()
    if trace is None:
        return []
    return [message for message in trace.messages if message["role"] in ("system", "developer")]


def _examples_of(project: Project, verdict: Verdict) -> list[JudgeExample]:
    """Return a few examples with one verdict. Labels that have a note come first."""
    labels = _training_labels(project, verdict)
    labels.sort(key=lambda label: not label.note)

    examples = []
    for label in labels:
        if label.trace is None or label.turn is None:
            continue
        answer = recorded_answers(label.trace).get(label.turn)
        if answer is None:
            continue

        example = JudgeExample(
            conversation=answer.task.prompt.query[-_LONGEST_TEXT:],
            reply=answer.reply.text[:_LONGEST_TEXT],
            verdict=verdict.value,
            note=label.note[:_LONGEST_TEXT],
            trace_id=label.trace.external_id,
        )
        examples.append(example)
    return examples[:_EXAMPLES_OF_EACH_VERDICT]


def _training_labels(project: Project, verdict: Verdict) -> list[Label]:
    """Return recent labels that a judge may be shown, newest first.

    Left out are those that a later label overrules, and those on prompts of another split.
    """
    fix_splits(project)
    labels = project.labels.filter(
        source__in=reviewer_sources(project),
        trace__split=Split.TRAIN,
        evidence=False,
    )
    recent = labels.select_related("trace").order_by("-pk")[:_LABELS_SEARCHED]

    on_same_traces = labels.filter(trace__in={label.trace_id for label in recent})
    standing_ids = set()
    for standing_labels in standing_by_trace(on_same_traces).values():
        for standing in standing_labels:
            standing_ids.add(standing.id)

    newest_by_turn: dict[tuple[int | None, int | None], Label] = {}
    for label in recent:
        if label.pk in standing_ids:
            newest_by_turn.setdefault((label.trace_id, label.turn), label)

    reserved_ids = reserved_prompt_ids(project, Split.TRAIN)
    usable = []
    for label in newest_by_turn.values():
        if label.verdict != verdict:
            continue
        if not any(prompt_id in reserved_ids for prompt_id in _prompt_ids_of(label)):
            usable.append(label)
    return usable


def _prompt_ids_of(label: Label) -> list[str]:
    """Return the ids of the prompts whose replies the label is about."""
    if label.trace is None:
        return []

    id_by_turn = prompt_ids(label.trace.messages)
    return [prompt_id for turn, prompt_id in id_by_turn.items() if label.turn in (None, turn)]
