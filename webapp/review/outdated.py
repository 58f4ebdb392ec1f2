"""What becomes of labels that were made under an older system prompt or tools."""

from django.db import transaction

from webapp.core.errors import Conflict
from webapp.datasets.staleness import mark_stale
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.review.models import Queue
from webapp.traces.drafts import load_drafts, save_drafts
from webapp.traces.models import PolicyChoice
from webapp.traces.policies import changes_in, labelled_versions

_AT_ONCE = 200


@transaction.atomic
def decide(*, project: Project, family: str, choice: PolicyChoice, actor: str) -> Queue | None:
    """Labels that are not kept are withdrawn, and stay in the history. A redo gives a queue."""
    project.lock()
    change = next((it for it in changes_in(project) if it.family == family), None)
    if change is None:
        raise Conflict("These labels have been decided on already.")
    new = change.new.conversation
    decision = project.policy_decisions.create(
        old=family, new=new.prompt_family, choice=choice, rules=new.rules
    )
    audit(project, actor, f"labels.{choice}", policy=family, labels=change.labels)
    if choice == PolicyChoice.KEEP:
        return None
    traces = set[int]()
    for version in [version for it, version, _, _ in labelled_versions(project) if it == family]:
        labels = project.labels.filter(trace__prompt_version=version, evidence=False)
        traces.update(labels.values_list("trace", flat=True))
        labels.update(withdrawn=True)
    mark_stale(project=project, traces=traces)
    if choice == PolicyChoice.RETIRE:
        return None
    tag = decision.tag
    waiting = sorted(traces)
    for start in range(0, len(waiting), _AT_ONCE):
        drafts = load_drafts(project, waiting[start : start + _AT_ONCE])
        for draft in drafts:
            tags = list(dict.fromkeys([*draft.record.tags, tag]))
            draft.record = draft.record.model_copy(update={"tags": tags})
        save_drafts(project, drafts)
    name = f"Redo under the new prompt ({new.prompt_family[:4]}, {family[:4]})"
    return project.queues.get_or_create(
        name=name, closed=False, defaults={"filter": {"tag": [tag]}}
    )[0]
