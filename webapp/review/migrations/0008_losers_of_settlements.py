"""Notes on the winner of each earlier settlement which label lost, so that an undo restores it."""

from typing import Any

from django.db import migrations
from django.db.models import F


def note_losers(apps: Any, schema_editor: Any) -> None:
    items = apps.get_model("review", "Item").objects
    answered = items.filter(label__isnull=False, second_to__label__isnull=False)
    disagreeing = answered.exclude(verdict=F("second_to__verdict"))
    for second in disagreeing.select_related("label", "second_to__label"):
        for winner, loser in ((second, second.second_to), (second.second_to, second)):
            has_won = loser.label.withdrawn and not winner.label.withdrawn
            if has_won and loser.label_id not in winner.overruled:
                winner.overruled.append(loser.label_id)
                winner.save(update_fields=["overruled"])


class Migration(migrations.Migration):
    dependencies = [("review", "0007_corrections_and_awaited_ranking")]

    operations = [migrations.RunPython(note_losers, migrations.RunPython.noop)]
