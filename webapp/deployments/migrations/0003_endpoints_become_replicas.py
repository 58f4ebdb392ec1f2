from typing import Any

from django.db import migrations


def forward(apps: Any, editor: Any) -> None:
    for endpoint in apps.get_model("deployments", "Endpoint").objects.all():
        endpoint.replicas.create(url=endpoint.url, key_variable=endpoint.key_variable)


class Migration(migrations.Migration):
    dependencies = [("deployments", "0002_replicas")]
    operations = [migrations.RunPython(forward)]
