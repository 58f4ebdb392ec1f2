"""Keeps the prompts of a more guarded split out of a less guarded one."""

from collections.abc import Collection

from learning.datasets.conversations import prompt_ids_under
from learning.datasets.task_ids import agent_task_id, prompt_ids
from learning.types import Conversation
from webapp.projects.models import Project
from webapp.traces.models import PolicyChoice, Split, Trace


def redone_rules(project: Project) -> dict[str, list[str]]:
    """Return the system messages under which labels are redone, by the tag of their traces."""
    decisions = project.policy_decisions.filter(choice=PolicyChoice.REDO).order_by("pk")
    return {decision.tag: decision.rules for decision in decisions}


def rules_for(tags: Collection[str], redone: dict[str, list[str]]) -> list[str] | None:
    return next((redone[tag] for tag in tags if tag in redone), None)


def reserved_prompt_ids(project: Project, split: Split) -> set[str]:
    """Return the ids of the prompts that a more guarded split holds."""
    more_guarded = Split.values[Split.values.index(split) + 1 :]
    traces = project.traces.filter(split__in=more_guarded).values_list("messages", "tags")
    redone = redone_rules(project)
    reserved: set[str] = set()
    for messages, tags in traces.iterator(200):
        reserved.update(prompt_ids(messages).values())
        if (rules := rules_for(tags, redone)) is not None:
            reserved.update(prompt_ids_under(Conversation(messages), rules).values())
    return reserved


def task_ids_in(project: Project, traces: Collection[Trace]) -> set[str]:
    """Return every id under which their turns can have been trained on."""
    decisions = project.policy_decisions.all()
    ids = set()
    for trace in traces:
        versions = [decision.rules for decision in decisions if decision.tag in trace.tags]
        for rules in (None, *versions):
            for prompt in prompt_ids_under(trace.conversation, rules).values():
                ids |= {prompt, agent_task_id(prompt, trace.external_id)}
    return ids
