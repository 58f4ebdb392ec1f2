"""Gathers a split's traces and labels into a dataset. Every stage gets its tasks from here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet

from learning.datasets.coverage import CoverageLedger, Reason
from learning.datasets.dataset import Dataset, DatasetBuilder, TaskRules
from learning.datasets.episodes import EpisodeRules
from learning.datasets.labels import Verdicts, interpret
from webapp.datasets.leakage import reserved_prompt_ids
from webapp.datasets.proposals import proposed_turns
from webapp.datasets.reading import TraceReader
from webapp.deployments.models import Candidate
from webapp.environments.models import plays_episodes, read_only_tools, settings_of
from webapp.environments.observed_tools import MOST_EPISODE_TRACES
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Call, Split, Trace
from webapp.traces.search import matching
from webapp.traces.splits import fix_splits
from webapp.traces.verdicts import as_label

MAX_UNLABELLED_TRACES = 20_000
_READ_AT_ONCE = 200


@dataclass(frozen=True)
class GatherOptions:
    """What to gather, beside the split."""

    sources: Collection[str] | None = None
    """Whose labels count. None stands for the project's training sources."""
    filter: TraceFilter | None = None
    until: datetime | None = None
    """Later traces and labels are ignored."""
    candidate: Candidate | None = None
    """The one whose system prompt and decoding the tasks are to carry."""
    branches: bool = False
    """Whether episodes may start in the middle of an exchange."""
    teacher: str = ""
    """The model whose replies are gathered for distillation."""
    only_good_teacher_replies: bool = True


_AS_A_RUN_WOULD = GatherOptions()


def gather(project: Project, split: Split, asked: GatherOptions = _AS_A_RUN_WOULD) -> Dataset:
    """Tasks come oldest first. This is the traces' first use, so it fixes their splits."""
    fix_splits(project)
    sources = project.preferences.training_sources if asked.sources is None else asked.sources
    episodes = episode_rules(project, branches=asked.branches) if plays_episodes(project) else None
    builder = DatasetBuilder(
        TaskRules(
            reserved=reserved_prompt_ids(project, split),
            with_tools=settings_of(project).enabled,
            episodes=episodes,
            only_good_teacher_replies=asked.only_good_teacher_replies,
        )
    )
    reader = TraceReader(project, asked.candidate)
    keys = _keys_to_read(project, split, asked, builder.ledger)
    # An episode costs far more than a turn, so fewer unlabelled ones are taken.
    too_old_for_episodes = max(keys[:-MOST_EPISODE_TRACES], default=0) if episodes else 0
    proposed = proposed_turns(project, keys, sources, asked.until)
    for trace in _traces(project, keys):
        verdicts = _verdicts(trace, sources, asked.until, builder.ledger)
        teacher_turns = _turns_by(asked.teacher, trace)
        wanted = trace.pk > too_old_for_episodes or verdicts.standing or teacher_turns
        if wanted or not reader.is_agent(trace):
            source = reader.read(trace, verdicts, proposed.get(trace.pk))
            builder.add(source, trace.pk, teacher_turns)
        else:
            builder.ledger.leave_out("traces", Reason.OLD, [trace.pk])
    return builder.finish()


def episode_rules(project: Project, *, branches: bool) -> EpisodeRules:
    return EpisodeRules(settings_of(project), read_only_tools(project), branches)


def _keys_to_read(
    project: Project, split: Split, asked: GatherOptions, ledger: CoverageLedger
) -> list[int]:
    """Return the labelled and the latest traces, oldest first, and count the rest as left out."""
    traces = project.traces.filter(split=split, split_fixed=True).order_by("-pk")
    if asked.until:
        traces = traces.filter(timestamp__lte=asked.until)
    labels = list(project.labels.filter(trace__in=traces).values_list("trace", flat=True))
    keys = list(traces.values_list("pk", flat=True))

    def keep(kept: Collection[int], reason: Reason) -> list[int]:
        left_out = [key for key in keys if key not in kept]
        ledger.leave_out("traces", reason, left_out)
        gone = set(left_out)
        ledger.leave_out("labels", reason, [key for key in labels if key in gone])
        return [key for key in keys if key in kept]

    if asked.filter:
        keys = keep(set(matching(project, asked.filter)), Reason.FILTER)
    keys = keep(
        set(traces.filter(incomplete=False).values_list("pk", flat=True)), Reason.INCOMPLETE
    )
    by_teacher = _keys_with_replies_by(asked.teacher, traces)
    teachers_latest = [key for key in keys if key in by_teacher][:MAX_UNLABELLED_TRACES]
    return keep({*keys[:MAX_UNLABELLED_TRACES], *teachers_latest, *labels}, Reason.OLD)[::-1]


def _keys_with_replies_by(model: str, traces: QuerySet[Trace]) -> set[int]:
    if not model:
        return set()
    calls = Call.objects.filter(Q(model=model) | Q(candidate=model), trace=OuterRef("pk"))
    return set(traces.filter(Q(model=model) | Exists(calls)).values_list("pk", flat=True))


def _traces(project: Project, keys: list[int]) -> Iterator[Trace]:
    for start in range(0, len(keys), _READ_AT_ONCE):
        some = project.traces.filter(pk__in=keys[start : start + _READ_AT_ONCE])
        yield from some.defer("metadata").order_by("pk").prefetch_related("labels", "calls")


def _turns_by(model: str, trace: Trace) -> list[int]:
    if not model:
        return []
    authors = {call.turn: {call.model, call.candidate} - {""} for call in trace.calls.all()}
    turns = trace.conversation.turns
    return [turn for turn in turns if model in (authors.get(turn) or {trace.model})]


def _verdicts(
    trace: Trace, sources: Collection[str], until: datetime | None, ledger: CoverageLedger
) -> Verdicts:
    """Interpret the labels that may train, and count the others as left out."""
    labels = []
    for row in trace.labels.all():
        if row.evidence:
            ledger.leave_out("labels", Reason.EVIDENCE, [trace.pk])
        elif row.source not in sources:
            ledger.leave_out("labels", Reason(f"{row.source}_off"), [trace.pk])
        elif not until or row.created_at <= until:
            labels.append(as_label(row))
    verdicts = interpret(trace.conversation, labels)
    overruled = len(labels) - len(verdicts.standing)
    ledger.leave_out("labels", Reason.OVERRULED, [trace.pk] * overruled)
    return verdicts
