"""ProposalJob moves to the app `review`. The tables stay as they are."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("datasets", "0001_proposals"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name="ProposalJob",
                ),
            ]
        )
    ]
