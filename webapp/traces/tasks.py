"""The periodic work of this app."""

from webapp.core.periodic import periodic_in_store
from webapp.traces.uploads import remove_unneeded_files


@periodic_in_store
def clean_up_uploads() -> None:
    remove_unneeded_files()
