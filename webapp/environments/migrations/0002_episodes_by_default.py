from typing import Any

from django.db import migrations, models


def keep_episodes(apps: Any, schema_editor: object) -> None:
    """Projects that exist go on playing their conversations with tools as episodes."""
    setups = apps.get_model("environments", "Setup").objects
    for project in apps.get_model("projects", "Project").objects.all():
        setups.update_or_create(project=project, defaults={"episodes_by_default": True})


class Migration(migrations.Migration):
    dependencies = [
        ("environments", "0001_episodes"),
    ]

    operations = [
        migrations.AddField(
            model_name="setup",
            name="episodes_by_default",
            field=models.BooleanField(default=False),
        ),
        migrations.RunPython(keep_episodes, migrations.RunPython.noop),
    ]
