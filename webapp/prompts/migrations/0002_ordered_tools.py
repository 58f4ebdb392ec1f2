from typing import Any

from django.db import migrations

import webapp.traces.fields
from webapp.traces.key_order import copy_order_from_traces


def recover_key_order(apps: Any, schema_editor: Any) -> None:
    copy_order_from_traces(
        apps.get_model("challengers", "SyntheticTask"), apps.get_model("traces", "Trace")
    )


class Migration(migrations.Migration):
    dependencies = [
        ("challengers", "0001_initial"),
        ("traces", "0008_recover_from_originals"),
    ]

    operations = [
        migrations.AlterField(
            model_name="synthetictask",
            name="tools",
            field=webapp.traces.fields.OrderedJSONField(),
        ),
        migrations.RunPython(recover_key_order, migrations.RunPython.noop),
    ]
