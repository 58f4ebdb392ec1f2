from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("training", "0004_episodes"),
    ]

    operations = [
        migrations.AddField(
            model_name="forecast",
            name="coverage",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="forecast",
            name="filter",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="run",
            name="coverage",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="filter",
            field=models.JSONField(default=dict),
        ),
    ]
