"""What becomes of labels that were made under an older system prompt or tools."""

from django.db import transaction

from webapp.core.errors import Conflict
from webapp.datasets.staleness import mark_stale
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.review.models import Queue
from webapp.traces.drafts import load_drafts, save_drafts
from webapp.traces.models import PolicyChoice
from webapp.traces.prompt_changes import find_prompt_changes, labelled_versions

_TRACES_PER_BATCH = 200


@transaction.atomic
def decide(*, project: Project, family: str, choice: PolicyChoice, actor: str) -> Queue | None:
    """Keep, redo or retire the labels of one family of prompts. Return the queue of a redo.

    Labels that are not kept are withdrawn, and stay in the history.
    """
    project.lock()
    change = next(
        (change for change in find_prompt_changes(project) if change.family == family), None
    )
    if change is None:
        raise Conflict("These labels have been decided on already.")

    new = change.new.conversation
    decision = project.policy_decisions.create(
        old=family,
        new=new.prompt_family,
        choice=choice,
        rules=new.system_prompts,
    )
    audit(project, actor, f"labels.{choice}", policy=family, labels=change.labels)
    if choice == PolicyChoice.KEEP:
        return None

    trace_ids = _withdraw_labels(project, family)
    mark_stale(project=project, traces=trace_ids)
    if choice == PolicyChoice.RETIRE:
        return None

    _add_tag(project, sorted(trace_ids), decision.tag)
    queue, _ = project.queues.get_or_create(
        name=f"Redo under the new prompt ({new.prompt_family[:4]}, {family[:4]})",
        closed=False,
        defaults={"filter": {"tag": [decision.tag]}},
    )
    return queue


def _withdraw_labels(project: Project, family: str) -> set[int]:
    """Withdraw the labels that were made under this family of prompts, and return their traces."""
    versions = [
        version
        for version_family, version, _, _ in labelled_versions(project)
        if version_family == family
    ]
    trace_ids = set[int]()
    for version in versions:
        labels = project.labels.filter(trace__prompt_version=version, evidence=False)
        trace_ids.update(labels.values_list("trace", flat=True))
        labels.update(withdrawn=True)
    return trace_ids


def _add_tag(project: Project, trace_ids: list[int], tag: str) -> None:
    for start in range(0, len(trace_ids), _TRACES_PER_BATCH):
        drafts = load_drafts(project, trace_ids[start : start + _TRACES_PER_BATCH])
        for draft in drafts:
            tags = list(dict.fromkeys([*draft.record.tags, tag]))
            draft.record = draft.record.model_copy(update={"tags": tags})
        save_drafts(project, drafts)
