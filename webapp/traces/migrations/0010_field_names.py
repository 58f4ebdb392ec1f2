"""Two fields get plainer names. The columns stay as they are."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("traces", "0009_saved_lists")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("trace", "policy_version", "prompt_version"),
                migrations.AlterField(
                    "trace",
                    "prompt_version",
                    models.CharField(max_length=12, db_column="policy_version"),
                ),
                migrations.RenameField("label", "policy_version", "prompt_version"),
                migrations.AlterField(
                    "label",
                    "prompt_version",
                    models.CharField(blank=True, max_length=12, db_column="policy_version"),
                ),
            ]
        )
    ]
