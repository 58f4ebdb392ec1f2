"""Reads the traces that are to be erased, for all that their copies can be found by."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from learning.types.json_values import dump_json
from webapp.datasets.leakage import task_ids_in
from webapp.privacy.short_writes import slices
from webapp.projects.models import Project
from webapp.traces.lookup_strings import turns_by_external_id
from webapp.traces.models import Label, Split, Trace
from webapp.traces.records import record_of

# One transaction deletes up to this much, or else one trace that is larger.
TRACES_PER_WRITE = 100
BYTES_PER_WRITE = 8 << 20
_TRACES_PER_QUERY = 50


@dataclass
class Inventory:
    """What is known of the traces that are to be erased."""

    batches: list[list[int]] = field(default_factory=list)
    """Their primary keys, in batches that are each small enough for one transaction."""
    trace_ids: set[str] = field(default_factory=set)
    """Every id that they answer to."""
    threads: set[str] = field(default_factory=set)
    task_ids: set[str] = field(default_factory=set)
    """Every id under which their turns can have been trained on."""
    precedent_since: datetime | None = None
    """From when a run's judge can have been shown one of them as a similar task."""
    decision_pks: set[int] = field(default_factory=set)
    """The decisions on older labels that hold the system prompt of one of them."""

    @property
    def pks(self) -> set[int]:
        return {pk for batch in self.batches for pk in batch}


def take_inventory(project: Project, pks: Collection[int], *, of_user: bool) -> Inventory:
    """Read these traces, with no lock held. Task ids and precedents are noted only `of_user`."""
    inventory = Inventory()
    rules_by_decision = dict(project.policy_decisions.values_list("pk", "rules"))
    sizes = {}
    for some_pks in slices(sorted(pks), _TRACES_PER_QUERY):
        traces = list(Trace.objects.filter(pk__in=some_pks).prefetch_related("calls"))
        if of_user:
            inventory.task_ids |= task_ids_in(project, traces)
            _note_precedents(inventory, traces)

        for trace in traces:
            record = record_of(trace)
            inventory.trace_ids.update(turns_by_external_id(record))
            inventory.threads.update(call.thread for call in record.calls if call.thread)
            for decision_pk, rules in rules_by_decision.items():
                if rules == trace.conversation.system_prompts:
                    inventory.decision_pks.add(decision_pk)
            # Each call's record may hold the whole conversation again.
            copies = 1 + max(1, len(record.calls))
            sizes[trace.pk] = copies * len(dump_json([record.messages, record.tools]))
    inventory.batches = _batches(sizes)
    return inventory


def _note_precedents(inventory: Inventory, traces: list[Trace]) -> None:
    """Note the earliest trace that a run can have used with a label."""
    used = [trace for trace in traces if trace.split_fixed and trace.split == Split.TRAIN]
    labelled_pks = set(Label.history.filter(trace__in=used).values_list("trace", flat=True))
    for trace in used:
        if trace.pk in labelled_pks:
            arrived = min(trace.timestamp, trace.changed_at)
            inventory.precedent_since = min(arrived, inventory.precedent_since or arrived)


def _batches(sizes: dict[int, int]) -> list[list[int]]:
    batches: list[list[int]] = []
    room = 0
    for pk, size in sizes.items():
        if not batches or size > room or len(batches[-1]) == TRACES_PER_WRITE:
            batches.append([])
            room = BYTES_PER_WRITE
        batches[-1].append(pk)
        room -= size
    return batches
