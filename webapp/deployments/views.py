from collections.abc import Callable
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
from webapp.deployments.launching import launch_for
from webapp.deployments.models import Replica, candidate_named
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role


def _page(request: PageRequest, bound: RequestForm | None = None) -> HttpResponse:
    def form(kind: type[RequestForm], prefix: str, **options: Any) -> RequestForm:
        return bound if bound and bound.prefix == prefix else kind(prefix=prefix, **options)

    project = request.project
    rows = []
    for endpoint in project.endpoints.order_by("pk"):
        candidates = list(endpoint.candidate_set.order_by("pk"))
        models = dict.fromkeys(candidate.model for candidate in candidates)
        rows.append(
            {
                "endpoint": endpoint,
                "models": models,
                "launches": [
                    launch_for(model, endpoint) for model in models if not endpoint.external
                ],
                "replicas": endpoint.replicas.prefetch_related(
                    "placements__adapter__candidate_set"
                ),
                "replica_form": form(ReplicaForm, f"replica{endpoint.pk}"),
                "prices_form": form(
                    PricesForm, f"prices{endpoint.pk}", initial=vars(candidates[-1])
                ),
            }
        )
    context = {
        "rows": rows,
        "provider_form": form(ProviderForm, "provider"),
        "candidates": project.candidates.order_by("pk"),
    }
    return render(request, "deployments/list.html", context)


def _submit(request: PageRequest, form: RequestForm, act: Callable[[Any], object]) -> HttpResponse:
    form.attempt(act)
    if form.is_valid():
        messages.success(request, "Saved.")
        return redirect("deployments", request.project)
    return _page(request, form)


@project_view(Role.ADMIN)
def deployment_list(request: PageRequest) -> HttpResponse:
    return _page(request)


@project_view(Role.ADMIN)
def base_models(request: PageRequest) -> HttpResponse:
    model = storable_text(request.GET.get("model", "")).strip()[:500]
    context = {"recommended": RECOMMENDED, "launch": launch_for(model) if model else None}
    return render(request, "deployments/base_models.html", context)


@project_view(Role.ADMIN)
@require_POST
def add_provider(request: PageRequest) -> HttpResponse:
    project = request.project
    actor = request.user.username
    form = ProviderForm(request.POST, prefix="provider")
    return _submit(
        request, form, lambda it: actions.add_provider(project=project, asked=it, actor=actor)
    )


@project_view(Role.ADMIN)
@require_POST
def set_replica(request: PageRequest, pk: int) -> HttpResponse:
    endpoint = get_object_or_404(request.project.endpoints, pk=pk)
    actor = request.user.username
    form = ReplicaForm(request.POST, prefix=f"replica{pk}")
    return _submit(
        request, form, lambda it: actions.set_replica(endpoint=endpoint, asked=it, actor=actor)
    )


@project_view(Role.ADMIN)
@require_POST
def set_prices(request: PageRequest, pk: int) -> HttpResponse:
    latest = get_object_or_404(request.project.endpoints, pk=pk).candidate_set.latest("pk")
    form = PricesForm(request.POST, prefix=f"prices{pk}")
    actor = request.user.username
    return _submit(
        request, form, lambda it: actions.set_prices(candidate=latest, prices=it, actor=actor)
    )


@project_view(Role.ADMIN)
@require_POST
def remove_replica(request: PageRequest, pk: int) -> HttpResponse:
    replica = get_object_or_404(Replica, endpoint__project=request.project, pk=pk)
    actions.remove_replica(replica=replica, actor=request.user.username)
    return redirect("deployments", request.project)


@project_view(Role.ADMIN)
@require_POST
def set_fallback(request: PageRequest) -> HttpResponse:
    name = request.POST.get("candidate")
    candidate = candidate_named(request.project, name) if name else None
    actions.set_fallback(project=request.project, candidate=candidate, actor=request.user.username)
    messages.success(request, "Saved.")
    return redirect("deployments", request.project)
