from typing import Any

from django.db import migrations


def read_makers_from_audit_log(apps: Any, editor: Any) -> None:
    keys = apps.get_model("projects", "ApiKey").objects
    entries = apps.get_model("projects", "AuditEntry").objects.filter(action="key.create")
    for project, actor, details in list(entries.values_list("project", "actor", "details")):
        keys.filter(project=project, prefix=details.get("prefix", "")).update(created_by=actor)


class Migration(migrations.Migration):
    dependencies = [("projects", "0003_erased_users")]
    operations = [migrations.RunPython(read_makers_from_audit_log, migrations.RunPython.noop)]
