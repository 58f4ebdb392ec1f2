from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("deployments", "0003_endpoints_become_replicas")]
    operations = [migrations.RemoveField("endpoint", name) for name in ("url", "key_variable")]
