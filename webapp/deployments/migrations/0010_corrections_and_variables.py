from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deployments", "0009_field_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="candidate",
            name="app_prompt",
            field=models.TextField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="candidate",
            name="removed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="champion",
            name="fallback_seconds",
            field=models.FloatField(default=60),
        ),
    ]
