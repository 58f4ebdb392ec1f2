"""Leaderboards move to the app `leaderboard`. The tables stay as they are."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("releases", "0005_ordered_tools"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name="Board",
                ),
            ]
        )
    ]
