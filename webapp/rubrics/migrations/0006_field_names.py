"""A field gets a plainer name. The columns stay as they are."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("rubrics", "0005_episodes")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("judgesetting", "sealed_key", "encrypted_key"),
                migrations.AlterField(
                    "judgesetting",
                    "encrypted_key",
                    models.TextField(blank=True, db_column="sealed_key"),
                ),
            ]
        )
    ]
