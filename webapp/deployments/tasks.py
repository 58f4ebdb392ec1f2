"""The periodic work of this app."""

from webapp.core.periodic import periodic_in_store
from webapp.deployments.delivery import update_wanted


@periodic_in_store
def update_wanted_adapters() -> None:
    update_wanted()
