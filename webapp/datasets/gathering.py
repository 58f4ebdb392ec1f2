"""Gathers a split's traces and labels into a dataset. Every stage gets its tasks from here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet

from learning.datasets.coverage import CoverageLedger, Reason
from learning.datasets.dataset import Dataset, DatasetBuilder, TaskRules
from learning.datasets.episodes import EpisodeRules
from learning.datasets.labels import Verdicts, interpret
from learning.datasets.preferences import add_preferences
from webapp.datasets.leakage import reserved_prompt_ids
from webapp.datasets.proposals import proposed_turns
from webapp.datasets.reading import TraceReader
from webapp.datasets.votes import traces_with_votes, training_votes
from webapp.deployments.models import Candidate
from webapp.environments.models import episode_settings_of, read_only_tools, trains_on_episodes
from webapp.environments.observed_tools import MAX_EPISODE_TRACES
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Call, Split, Trace
from webapp.traces.search import matching_pks
from webapp.traces.splits import fix_splits
from webapp.traces.verdicts import as_label

MAX_UNLABELLED_TRACES = 20_000
_TRACES_PER_QUERY = 200


@dataclass(frozen=True)
class GatherOptions:
    """What to gather, beside the split."""

    sources: Collection[str] | None = None
    """Whose labels count. None stands for the project's training sources."""
    filter: TraceFilter | None = None
    until: datetime | None = None
    """Later traces and labels are ignored."""
    candidate: Candidate | None = None
    """The candidate whose system prompt and decoding the tasks are to carry."""
    branches: bool = False
    """Whether episodes may start in the middle of an exchange."""
    teacher: str = ""
    """The model whose replies are gathered for distillation."""
    only_good_teacher_replies: bool = True


_DEFAULT_OPTIONS = GatherOptions()


def gather(project: Project, split: Split, options: GatherOptions = _DEFAULT_OPTIONS) -> Dataset:
    """Return a split's dataset, with its tasks oldest first.

    This is the traces' first use, so it fixes their splits.
    """
    fix_splits(project)
    sources = options.sources
    if sources is None:
        sources = project.preferences.training_sources
    episodes = None
    if trains_on_episodes(project):
        episodes = episode_rules(project, branches=options.branches)

    task_rules = TaskRules(
        reserved=reserved_prompt_ids(project, split),
        with_tools=episode_settings_of(project).enabled,
        episodes=episodes,
        only_good_teacher_replies=options.only_good_teacher_replies,
    )
    builder = DatasetBuilder(task_rules)
    reader = TraceReader(project, options.candidate)

    pks = _select_traces(project, split, options, builder.ledger)
    # An episode costs far more than a turn, so fewer unlabelled ones are taken.
    last_old_pk = 0
    if episodes:
        last_old_pk = max(pks[:-MAX_EPISODE_TRACES], default=0)
    wrong_turns = proposed_turns(project, pks, sources, options.until)

    for trace in _load_traces(project, pks):
        verdicts = _interpret_labels(trace, sources, options.until, builder.ledger)
        teacher_turns = _turns_written_by(options.teacher, trace)
        is_old = trace.pk <= last_old_pk
        if is_old and not verdicts.standing and not teacher_turns and reader.is_agent(trace):
            builder.ledger.leave_out("traces", Reason.OLD, [trace.pk])
            continue
        labelled = reader.read(trace, verdicts, wrong_turns.get(trace.pk))
        builder.add(labelled, trace.pk, teacher_turns)
    dataset = builder.finish()

    if split == Split.TRAIN:
        votes = training_votes(
            project,
            sources=sources,
            until=options.until,
            gathered_traces=set(pks),
            reserved=task_rules.reserved,
            ledger=dataset.ledger,
        )
        add_preferences(dataset, votes)
    return dataset


def episode_rules(project: Project, *, branches: bool) -> EpisodeRules:
    """Return how the project's conversations with tools become episodes."""
    return EpisodeRules(
        settings=episode_settings_of(project),
        read_only_tools=read_only_tools(project),
        branches=branches,
    )


def _select_traces(
    project: Project,
    split: Split,
    options: GatherOptions,
    ledger: CoverageLedger,
) -> list[int]:
    """Return the labelled and the latest traces, oldest first, and count the rest as left out."""
    traces = project.traces.filter(split=split, split_fixed=True).order_by("-pk")
    if options.until:
        traces = traces.filter(timestamp__lte=options.until)
    # A trace is in this list once for each of its labels.
    labelled_pks = list(project.labels.filter(trace__in=traces).values_list("trace", flat=True))
    pks = list(traces.values_list("pk", flat=True))

    def narrow(pks: list[int], allowed: set[int], reason: Reason) -> list[int]:
        """Return the allowed traces, and count the others and their labels as left out."""
        left_out = [pk for pk in pks if pk not in allowed]
        ledger.leave_out("traces", reason, left_out)
        left_out_set = set(left_out)
        ledger.leave_out("labels", reason, [pk for pk in labelled_pks if pk in left_out_set])
        return [pk for pk in pks if pk in allowed]

    if options.filter:
        filtered_pks = set(matching_pks(project, options.filter))
        pks = narrow(pks, filtered_pks, Reason.FILTER)

    complete_pks = set(traces.filter(incomplete=False).values_list("pk", flat=True))
    pks = narrow(pks, complete_pks, Reason.INCOMPLETE)

    all_teacher_pks = _traces_with_replies_by(options.teacher, traces)
    teacher_pks = [pk for pk in pks if pk in all_teacher_pks]
    wanted_pks = set(labelled_pks)
    if split == Split.TRAIN:
        wanted_pks.update(traces_with_votes(project))
    wanted_pks.update(pks[:MAX_UNLABELLED_TRACES])
    wanted_pks.update(teacher_pks[:MAX_UNLABELLED_TRACES])
    pks = narrow(pks, wanted_pks, Reason.OLD)

    pks.reverse()
    return pks


def _traces_with_replies_by(model: str, traces: QuerySet[Trace]) -> set[int]:
    if not model:
        return set()
    calls = Call.objects.filter(Q(model=model) | Q(candidate=model), trace=OuterRef("pk"))
    with_replies = traces.filter(Q(model=model) | Exists(calls))
    return set(with_replies.values_list("pk", flat=True))


def _load_traces(project: Project, pks: list[int]) -> Iterator[Trace]:
    for start in range(0, len(pks), _TRACES_PER_QUERY):
        batch = pks[start : start + _TRACES_PER_QUERY]
        traces = project.traces.filter(pk__in=batch).defer("metadata").order_by("pk")
        yield from traces.prefetch_related("labels", "calls")


def _turns_written_by(model: str, trace: Trace) -> list[int]:
    """Return the turns that a model or candidate wrote. The trace's model is the default."""
    if not model:
        return []
    calls = {call.turn: call for call in trace.calls.all()}
    turns = []
    for turn in trace.conversation.turns:
        call = calls.get(turn)
        authors = [trace.model]
        if call and (call.model or call.candidate):
            authors = [call.model, call.candidate]
        if model in authors:
            turns.append(turn)
    return turns


def _interpret_labels(
    trace: Trace,
    sources: Collection[str],
    until: datetime | None,
    ledger: CoverageLedger,
) -> Verdicts:
    """Interpret the labels that may train, and count the others as left out."""
    labels = []
    for row in trace.labels.all():
        if row.evidence:
            ledger.leave_out("labels", Reason.EVIDENCE, [trace.pk])
        elif row.source not in sources:
            ledger.leave_out("labels", Reason(f"{row.source}_off"), [trace.pk])
        elif until is None or row.created_at <= until:
            labels.append(as_label(row))

    verdicts = interpret(trace.conversation, labels)
    overruled_count = len(labels) - len(verdicts.standing)
    ledger.leave_out("labels", Reason.OVERRULED, [trace.pk] * overruled_count)
    return verdicts
