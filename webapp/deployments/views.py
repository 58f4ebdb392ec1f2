"""The Deployments page, and the page on which to choose a base model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.models.recommended import RECOMMENDED
from learning.types.json_values import storable_text
from webapp.core.request_form import RequestForm
from webapp.deployments import actions
from webapp.deployments.forms import PricesForm, ProviderForm, ReplicaForm
from webapp.deployments.launching import Launch, launch_for
from webapp.deployments.models import Endpoint, Replica, candidate_named
from webapp.deployments.requests import Prices, ProviderRequest, ReplicaRequest
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role

_MAX_MODEL_NAME_LENGTH = 500


@dataclass(frozen=True)
class _DeploymentSection:
    """What the page shows of one deployment."""

    endpoint: Endpoint
    models: list[str]
    launches: list[Launch]
    replicas: list[Replica]
    replica_form: RequestForm
    prices_form: RequestForm

    @property
    def can_remove_replicas(self) -> bool:
        return len(self.replicas) > 1


def _render_list(request: PageRequest, refused: RequestForm | None = None) -> HttpResponse:
    """Render the Deployments page. A refused form is shown, with its errors, in its own place."""
    project = request.project
    endpoints = project.endpoints.order_by("pk")
    candidates = list(project.candidates.order_by("pk"))
    context = {
        "deployments": [_section_for(endpoint, refused) for endpoint in endpoints],
        "provider_form": _blank_or_refused(ProviderForm(prefix="provider"), refused),
        "candidates": candidates,
        "thinking_candidates": [
            candidate for candidate in candidates if candidate.thinking is not None
        ],
        "fallback_id": project.champion.fallback_id,
    }
    return render(request, "deployments/list.html", context)


def _section_for(endpoint: Endpoint, refused: RequestForm | None) -> _DeploymentSection:
    candidates = list(endpoint.candidate_set.order_by("pk"))
    models = list(dict.fromkeys(candidate.model for candidate in candidates))
    launches = []
    if not endpoint.external:
        launches = [launch_for(model, endpoint) for model in models]

    latest = candidates[-1]
    prices = {"input_price": latest.input_price, "output_price": latest.output_price}
    prices_form = PricesForm(prefix=f"prices{endpoint.pk}", initial=prices)
    replica_form = ReplicaForm(prefix=f"replica{endpoint.pk}")
    return _DeploymentSection(
        endpoint=endpoint,
        models=models,
        launches=launches,
        replicas=list(endpoint.replicas.prefetch_related("placements__adapter__candidate_set")),
        replica_form=_blank_or_refused(replica_form, refused),
        prices_form=_blank_or_refused(prices_form, refused),
    )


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

    def save(provider: ProviderRequest) -> None:
        actions.add_provider(project=request.project, provider=provider, actor=actor)

    return _submit(request, ProviderForm(request.POST, prefix="provider"), save)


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
    endpoint = get_object_or_404(request.project.endpoints, pk=pk)
    latest = endpoint.candidate_set.latest("pk")

    def save(prices: Prices) -> None:
        actions.set_prices(candidate=latest, prices=prices, actor=request.user.username)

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
    project = request.project
    name = request.POST.get("candidate")
    candidate = candidate_named(project, name) if name else None
    actions.set_fallback(project=project, candidate=candidate, actor=request.user.username)
    messages.success(request, "Saved.")
    return redirect("deployments", project)
