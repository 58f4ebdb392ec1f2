from itertools import count
from typing import Any

from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.rewards.terms import MIN_REFERENCES, CheckTerm, JudgeTerm, LearnedTerm, WebhookTerm
from learning.sampling.best_of_n import Selection
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.datasets.gathering import gather
from webapp.deployments.actions import base_candidate, check_name
from webapp.deployments.models import Candidate, candidate_named, champion_of
from webapp.evals.candidate_jobs import refuse_if_active, start_candidate_job
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.prompts.models import Optimisation, PromptTrial
from webapp.prompts.requests import OptimisationRequest, TrialRequest, VariantRequest
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Split

_COPIED = ("endpoint", "model", "adapter", "decoding", "thinking", "input_price", "output_price")
_TRIALS_KEPT = 20


def _named(project: Project, name: str) -> Candidate:
    return candidate_named(project, name) if name else champion_of(project)


@transaction.atomic
def add_variant(
    *, project: Project, asked: VariantRequest, actor: str, optimised_for: int | None = None
) -> Candidate:
    """An equal one that exists is given again, so that a double click makes one."""
    project.lock()
    like = _named(project, asked.candidate)
    prompt = like.system_prompt if asked.system_prompt is None else asked.system_prompt
    prompt = storable_text(prompt).replace("\r\n", "\n").strip()
    selection = like.selection
    versions = {*like.optimised_for, optimised_for}
    if asked.selection:
        selection = None if asked.selection == "none" else _frozen(project, asked.selection)
        versions.add(selection and selection.get("rubric_version"))
    if asked.base_model:
        # With no prompt, since a plain model can become the first champion without the gate.
        plain = Candidate(project=project, decoding=like.decoding)
        like = base_candidate(
            like=plain, model=asked.base_model, url=asked.upstream, to_train=False
        )
    if (prompt, selection) == (like.system_prompt, like.selection):
        if asked.base_model:
            return like
        raise UserError(f"That is {like} as it stands: change its prompt, or how it answers.")
    own = {"based_on": like, "system_prompt": prompt}
    for known in project.candidates.filter(**own):
        if _chooses_alike(known, selection) and asked.name in ("", known.name):
            return known
    stem = (
        "prompt" if prompt != like.system_prompt or not selection else selection["asked"]["method"]
    )
    name = asked.name or _unused_name(project, stem)
    check_name(project, name)
    audit(project, actor, "candidate.add", candidate=name, based_on=like.name)
    return project.candidates.create(
        name=name,
        selection=selection,
        optimised_for=sorted(filter(None, versions)),
        **own,
        **{field: getattr(like, field) for field in _COPIED},
    )


def _chooses_alike(known: Candidate, selection: dict[str, Any] | None) -> bool:
    """The moment at which it was made matters only if labels have come since."""
    ours = dict(selection or {})
    theirs = dict(known.selection or {})
    now = ours.pop("labels_until", None)
    then = theirs.pop("labels_until", None)
    if ours != theirs:
        return False
    return now == then or not known.project.labels.filter(created_at__gt=min(now, then)).exists()


def _unused_name(project: Project, stem: str) -> str:
    taken = set(project.candidates.values_list("name", flat=True))
    return next(name for number in count(1) if (name := f"{stem}-{number}") not in taken)


def _frozen(project: Project, asked: Selection) -> dict[str, Any]:
    """What passed the gate must not change with the rubric, or with later labels."""
    if asked.method == "majority":
        return {"asked": asked.model_dump()}
    version = current_rubric(project)
    terms = [term for term in version.rubric.terms if term.role != "audit"]
    if not any(
        isinstance(term, JudgeTerm | CheckTerm | WebhookTerm | LearnedTerm) for term in terms
    ):
        raise UserError(
            "A live request has no reference, so the rubric cannot choose: add a judge, check, "
            "webhook or learned term."
        )
    if any(isinstance(term, LearnedTerm) for term in terms):
        tasks = gather(project, Split.TRAIN).tasks
        if sum(task.reference.reply is not None for task in tasks) < MIN_REFERENCES:
            raise UserError(
                f"The learned term needs {MIN_REFERENCES} corrections or good flags before it can "
                "choose: review more conversations."
            )
    moment = timezone.now().isoformat()
    return {"asked": asked.model_dump(), "rubric_version": version.number, "labels_until": moment}


@transaction.atomic
def start_trial(*, project: Project, asked: TrialRequest, actor: str) -> PromptTrial:
    project.lock()
    for too_old in project.prompttrials.order_by("-pk")[_TRIALS_KEPT:]:
        too_old.delete()
    prompt = asked.system_prompt.replace("\r\n", "\n")
    return start_candidate_job(PromptTrial, _named(project, asked.candidate), actor, prompt=prompt)


@transaction.atomic
def start_optimisation(*, project: Project, asked: OptimisationRequest, actor: str) -> Optimisation:
    project.lock()
    refuse_if_active(project.optimisations.all(), "An optimisation")
    audit(project, actor, "prompt.optimise", budget=asked.budget)
    limits = asked.model_dump(exclude={"candidate"})
    return start_candidate_job(Optimisation, _named(project, asked.candidate), actor, **limits)


@transaction.atomic
def finish_optimisation(
    *, job: Optimisation, prompt: str | None, findings: dict[str, Any], learnt: set[str]
) -> None:
    """With no `prompt`, none was better."""
    job.project.lock()
    if job.end(State.DONE, findings=findings, learnt=sorted(learnt)) and prompt:
        job.result = add_variant(
            project=job.project,
            asked=VariantRequest(candidate=job.candidate.name, system_prompt=storable_text(prompt)),
            actor=job.author,
            optimised_for=job.rubric_version.number,
        )
        job.save(update_fields=["result"])
