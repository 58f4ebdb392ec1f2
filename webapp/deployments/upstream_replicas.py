"""Keeps the deployments on the operator's servers in step with TRACEWHEEL_UPSTREAM_REPLICAS."""

from django.conf import settings
from django.db import transaction

from webapp.deployments.actions import UPSTREAM_KEY
from webapp.deployments.models import Endpoint, Replica
from webapp.projects.actions import audit

_ACTOR = "TRACEWHEEL_UPSTREAM_REPLICAS"
_OPERATORS = {"trusted": True, "key_variable": UPSTREAM_KEY}


def register_upstream_replicas() -> None:
    """Give each deployment that has one of the listed servers all of them."""
    urls = settings.UPSTREAM_REPLICAS
    listed = Replica.objects.filter(url__in=urls, **_OPERATORS)
    for endpoint in Endpoint.objects.filter(replicas__in=listed, external=False).distinct():
        present = endpoint.replicas.filter(**_OPERATORS).values_list("url", flat=True)
        if set(present) != set(urls):
            _set_operators_replicas(endpoint, urls)


@transaction.atomic
def _set_operators_replicas(endpoint: Endpoint, urls: list[str]) -> None:
    """Add and remove the operator's replicas. Those that an admin has entered stay."""
    project = endpoint.project
    project.lock()
    for url in urls:
        _, is_new = endpoint.replicas.update_or_create(url=url, defaults=_OPERATORS)
        if is_new:
            audit(project, _ACTOR, "replica.set", url=url, new_key=False)

    for replica in endpoint.replicas.filter(**_OPERATORS).exclude(url__in=urls):
        audit(project, _ACTOR, "replica.remove", url=replica.url)
        replica.delete()
