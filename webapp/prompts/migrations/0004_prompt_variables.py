from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("challengers", "0003_synthetic_app"),
    ]

    operations = [
        migrations.AddField(
            model_name="prompttrial",
            name="app_prompt",
            field=models.TextField(blank=True, null=True),
        ),
    ]
