"""A judge can be asked about each reply alone, and its provider's cached tokens are counted."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("rubrics", "0006_field_names")]

    operations = [
        migrations.AddField(
            "judgesetting", "separate_calls", models.BooleanField(default=False, db_default=False)
        ),
        migrations.AddField(
            "judgeusage", "cached_tokens", models.PositiveBigIntegerField(default=0, db_default=0)
        ),
    ]
