"""Keeps evaluation data out of training.

A prompt that is in the held-out split is reserved: neither validation nor training may use it. A
prompt that is in the validation split is reserved against training.
"""

from collections.abc import Collection

from learning.datasets.conversations import prompt_ids_under
from learning.datasets.task_ids import agent_task_id, prompt_ids
from learning.types import Conversation
from webapp.projects.models import Project
from webapp.traces.models import PolicyChoice, Split, Trace

_RESERVING_SPLITS: dict[str, list[Split]] = {
    Split.TRAIN: [Split.VALIDATION, Split.HELD_OUT],
    Split.VALIDATION: [Split.HELD_OUT],
    Split.HELD_OUT: [],
}
_TRACES_PER_QUERY = 200


def redone_rules_by_tag(project: Project) -> dict[str, list[str]]:
    """Return the system messages under which labels are redone, by the tag of their traces."""
    decisions = project.policy_decisions.filter(choice=PolicyChoice.REDO).order_by("pk")
    return {decision.tag: decision.rules for decision in decisions}


def redone_rules_of(tags: Collection[str], rules_by_tag: dict[str, list[str]]) -> list[str] | None:
    """Return the system messages under which the labels of a trace with these tags are redone."""
    for tag in tags:
        if tag in rules_by_tag:
            return rules_by_tag[tag]
    return None


def reserved_prompt_ids(project: Project, split: Split) -> set[str]:
    """Return the ids of the prompts that this split may not use."""
    traces = project.traces.filter(split__in=_RESERVING_SPLITS[split])
    rows = traces.values_list("messages", "tags")
    rules_by_tag = redone_rules_by_tag(project)

    reserved: set[str] = set()
    for messages, tags in rows.iterator(_TRACES_PER_QUERY):
        reserved.update(prompt_ids(messages).values())
        rules = redone_rules_of(tags, rules_by_tag)
        if rules is not None:
            redone_ids = prompt_ids_under(Conversation(messages), rules)
            reserved.update(redone_ids.values())
    return reserved


def task_ids_in(project: Project, traces: Collection[Trace]) -> set[str]:
    """Return every id under which the turns of these traces can have been trained on."""
    decisions = project.policy_decisions.all()
    task_ids = set()
    for trace in traces:
        redone_rules = [decision.rules for decision in decisions if decision.tag in trace.tags]
        # None stands for the trace's own system messages.
        for rules in (None, *redone_rules):
            for prompt_id in prompt_ids_under(trace.conversation, rules).values():
                task_ids.add(prompt_id)
                task_ids.add(agent_task_id(prompt_id, trace.external_id))
    return task_ids
