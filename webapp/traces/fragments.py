"""Keeps spans and log events until they add up to a call."""

from collections import defaultdict
from dataclasses import dataclass, field

from learning.errors import RecordError
from learning.formats import otlp
from learning.formats.entries import Entry, Found, Fragment, Raw
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.models import Original
from webapp.traces.receipts import RecordResult


@dataclass
class Assembly:
    calls: dict[Found, list[Fragment]] = field(default_factory=dict)
    """Each call that has new fragments, as far as it is known, with those fragments."""
    hollow: set[Found] = field(default_factory=set)
    outcomes: dict[Entry, RecordResult] = field(default_factory=dict)


def assemble(project: Project, fragments: list[Fragment]) -> Assembly:
    assembly = Assembly()
    known = defaultdict[str, dict[Raw, None]](dict)
    if not fragments:
        return assembly
    stored = project.originals.filter(
        fragment=True, key__in={fragment.key for fragment in fragments}
    )
    for original in sorted(stored, key=lambda it: it.pk):
        known[original.key][original.raw] = None
    new = defaultdict(list)
    for fragment in fragments:
        if fragment.raw in known[fragment.key]:
            assembly.outcomes[fragment] = RecordResult("duplicate")
        else:
            known[fragment.key][fragment.raw] = None
            new[fragment.key].append(fragment)
    for key, arrived in new.items():
        try:
            record, has_messages = otlp.assemble(known[key])
        except RecordError as error:
            assembly.outcomes |= dict.fromkeys(arrived, RecordResult("refused", error=str(error)))
        else:
            assembly.calls[call := Found(record, None, joins=True)] = arrived
            if not has_messages:
                assembly.hollow.add(call)
    return assembly


def keep(project: Project, assembly: Assembly, stored: dict[Found, RecordResult]) -> None:
    """Adds the new fragments' outcomes to the assembly's."""
    rows = []
    for call, fragments in assembly.calls.items():
        outcome = stored.get(call, RecordResult("duplicate"))
        key = fragments[0].key
        assembly.outcomes |= dict.fromkeys(fragments, RecordResult("part"))
        assembly.outcomes[fragments[0]] = outcome
        trace = outcome.draft.pk if outcome.draft else None
        if trace:
            project.originals.filter(fragment=True, key=key).update(trace=trace)
        place = {"project_id": project.pk, "trace_id": trace, "key": key, "fragment": True}
        rows += [Original.pack(fragment.raw) | place for fragment in fragments]
    database.insert(Original, rows)
