"""A field gets a plainer name. The columns stay as they are."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("environments", "0003_playground_app")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("tool", "sealed_key", "encrypted_key"),
                migrations.AlterField(
                    "tool", "encrypted_key", models.TextField(blank=True, db_column="sealed_key")
                ),
            ]
        )
    ]
