"""The Deployments page, and the page on which to choose a base model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.models.recommended import RECOMMENDED
from learning.types.json_values import storable_text
from webapp.core.request_form import RequestForm
from webapp.deployments import actions
from webapp.deployments.answer_check import check_answers
from webapp.deployments.forms import FallbackForm, PricesForm, ProviderForm, ReplicaForm
from webapp.deployments.launching import Launch, launch_for
from webapp.deployments.models import BuiltinServer, Candidate, Endpoint, Replica, endpoints_in_use
from webapp.deployments.requests import FallbackRequest, Prices, ProviderRequest, ReplicaRequest
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Project, Role

_MAX_MODEL_NAME_LENGTH = 500


@dataclass(frozen=True)
class _ModelSection:
    """What the page shows of one of a deployment's models."""

    candidate: Candidate
    """The first candidate that has this model."""
    launch: Launch | None
    is_missing: bool
    """Whether the built-in server should have it loaded, and does not."""
    prices_form: RequestForm


@dataclass(frozen=True)
class _DeploymentSection:
    """What the page shows of one deployment."""

    endpoint: Endpoint
    models: list[_ModelSection]
    replicas: list[Replica]
    replica_form: RequestForm

    @property
    def title(self) -> str:
        return ", ".join(section.candidate.model for section in self.models)

    @property
    def can_remove_replicas(self) -> bool:
        return len(self.replicas) > 1


def _render_list(request: PageRequest, refused: RequestForm | None = None) -> HttpResponse:
    """Render the Deployments page. A refused form is shown, with its errors, in its own place."""
    project = request.project
    context = {
        "deployments": [_section_for(endpoint, refused) for endpoint in endpoints_in_use(project)],
        "provider_form": _blank_or_refused(ProviderForm(prefix="provider"), refused),
        "fallback_form": _blank_or_refused(_fallback_form(project), refused),
        "thinking_candidates": project.candidates.listed().exclude(thinking=None).order_by("pk"),
    }
    return render(request, "deployments/list.html", context)


def _fallback_form(project: Project, *data: object) -> FallbackForm:
    champion = project.champion
    names = list(project.candidates.listed().order_by("pk").values_list("name", flat=True))
    initial = {"candidate": champion.fallback or "", "seconds": f"{champion.fallback_seconds:g}"}
    return FallbackForm(names, *data, initial=initial)


def _section_for(endpoint: Endpoint, refused: RequestForm | None) -> _DeploymentSection:
    first_by_model: dict[str, Candidate] = {}
    for candidate in endpoint.candidate_set.listed().order_by("pk"):
        first_by_model.setdefault(candidate.model, candidate)

    replica_form = ReplicaForm(prefix=f"replica{endpoint.pk}")
    return _DeploymentSection(
        endpoint=endpoint,
        models=[_model_section(candidate, refused) for candidate in first_by_model.values()],
        replicas=list(endpoint.replicas.prefetch_related("placements__adapter__candidate_set")),
        replica_form=_blank_or_refused(replica_form, refused),
    )


def _model_section(candidate: Candidate, refused: RequestForm | None) -> _ModelSection:
    endpoint = candidate.endpoint
    prices = {"input_price": candidate.input_price, "output_price": candidate.output_price}
    prices_form = PricesForm(prefix=f"prices{candidate.pk}", initial=prices)
    is_built_in = endpoint.replicas.filter(url="").exists()
    return _ModelSection(
        candidate=candidate,
        launch=None if endpoint.external else launch_for(candidate.model, endpoint),
        is_missing=is_built_in and not BuiltinServer.objects.filter(model=candidate.model).exists(),
        prices_form=_blank_or_refused(prices_form, refused),
    )


def report_on_answer(request: PageRequest, candidate: Candidate) -> None:
    """Say that a candidate is saved, and whether its model answers a test request."""
    try:
        check_answers(candidate)
    except UserError as error:
        messages.error(request, f"Saved {candidate}, but {error}")
    else:
        messages.success(request, f"Saved {candidate}. Its model answered a test request.")


def _blank_or_refused(blank: RequestForm, refused: RequestForm | None) -> RequestForm:
    if refused is not None and refused.prefix == blank.prefix:
        return refused
    return blank


def _submit(request: PageRequest, form: RequestForm, save: Callable[[Any], object]) -> HttpResponse:
    """Save a form's values, or show the page again with the form's errors."""
    form.attempt(save)
    if not form.is_valid():
        return _render_list(request, refused=form)
    messages.success(request, "Saved.")
    return redirect("deployments", request.project)


@project_view(Role.ADMIN)
def deployment_list(request: PageRequest) -> HttpResponse:
    return _render_list(request)


@project_view(Role.ADMIN)
def base_models(request: PageRequest) -> HttpResponse:
    """List the recommended base models, and show the vLLM command for the one that is chosen."""
    typed_name = storable_text(request.GET.get("model", ""))
    model = typed_name.strip()[:_MAX_MODEL_NAME_LENGTH]
    context = {
        "recommended": RECOMMENDED,
        "launch": launch_for(model) if model else None,
    }
    return render(request, "deployments/base_models.html", context)


@project_view(Role.ADMIN)
@require_POST
def add_provider(request: PageRequest) -> HttpResponse:
    actor = request.user.username

    def save(provider: ProviderRequest) -> Candidate:
        return actions.add_provider(project=request.project, provider=provider, actor=actor)

    form = ProviderForm(request.POST, prefix="provider")
    candidate = form.attempt(save)
    if candidate is None:
        return _render_list(request, refused=form)
    report_on_answer(request, candidate)
    return redirect("deployments", request.project)


@project_view(Role.ADMIN)
@require_POST
def set_replica(request: PageRequest, pk: int) -> HttpResponse:
    endpoint = get_object_or_404(request.project.endpoints, pk=pk)

    def save(replica: ReplicaRequest) -> None:
        actions.set_replica(endpoint=endpoint, request=replica, actor=request.user.username)

    return _submit(request, ReplicaForm(request.POST, prefix=f"replica{pk}"), save)


@project_view(Role.ADMIN)
@require_POST
def set_prices(request: PageRequest, pk: int) -> HttpResponse:
    candidate = get_object_or_404(request.project.candidates, pk=pk)

    def save(prices: Prices) -> None:
        actions.set_prices(candidate=candidate, prices=prices, actor=request.user.username)

    return _submit(request, PricesForm(request.POST, prefix=f"prices{pk}"), save)


@project_view(Role.ADMIN)
@require_POST
def remove_replica(request: PageRequest, pk: int) -> HttpResponse:
    replica = get_object_or_404(Replica, endpoint__project=request.project, pk=pk)
    actions.remove_replica(replica=replica, actor=request.user.username)
    return redirect("deployments", request.project)


@project_view(Role.ADMIN)
@require_POST
def set_fallback(request: PageRequest) -> HttpResponse:
    def save(fallback: FallbackRequest) -> None:
        actions.set_fallback(project=request.project, asked=fallback, actor=request.user.username)

    return _submit(request, _fallback_form(request.project, request.POST), save)
