"""The periodic work of this app."""

from webapp.core.periodic import periodic
from webapp.traces.uploads import remove_unneeded_files


@periodic
def clean_up_uploads() -> None:
    remove_unneeded_files()
