from webapp.core.periodic import periodic
from webapp.traces.uploads import remove_spent_files


@periodic
def clean_up_uploads() -> None:
    remove_spent_files()
