from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deployments", "0007_challengers"),
    ]

    operations = [
        migrations.AddField(
            model_name="candidate",
            name="thinking",
            field=models.BooleanField(null=True),
        ),
    ]
