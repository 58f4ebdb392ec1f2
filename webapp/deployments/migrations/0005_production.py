from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("deployments", "0004_no_address_on_endpoints")]

    operations = [
        # Replicas that serve already must go on serving.
        migrations.AddField("replica", "trusted", models.BooleanField(default=True)),
        migrations.AlterField("replica", "trusted", models.BooleanField(default=False)),
    ]
