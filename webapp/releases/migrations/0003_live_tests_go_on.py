from typing import Any

from django.db import migrations


def forward(apps: Any, editor: Any) -> None:
    """With the same salt, so that its users keep their arms. Its calls are counted again."""
    for release in apps.get_model("releases", "Release").objects.filter(status="live"):
        release.experiments.create(salt=release.salt, percent=100, started_at=release.created_at)
        # Its rule was fixed at its start, and had none of these.
        off = dict.fromkeys(["max_latency_ratio", "max_length_ratio", "max_tool_rate_change"])
        release.stored_rule = off | release.stored_rule
        release.save(update_fields=["stored_rule"])


class Migration(migrations.Migration):
    dependencies = [("releases", "0002_experiments")]
    operations = [migrations.RunPython(forward)]
