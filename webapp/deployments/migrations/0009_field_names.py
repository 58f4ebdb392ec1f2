"""Two fields get plainer names. The columns stay as they are."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("deployments", "0008_thinking")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("replica", "sealed_key", "encrypted_key"),
                migrations.AlterField(
                    "replica", "encrypted_key", models.TextField(blank=True, db_column="sealed_key")
                ),
                migrations.RenameField("adapter", "taught", "sft_example_ids"),
                migrations.AlterField(
                    "adapter", "sft_example_ids", models.JSONField(db_column="taught")
                ),
            ]
        )
    ]
