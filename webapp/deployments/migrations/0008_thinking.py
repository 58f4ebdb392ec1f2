from django.db import migrations, models

import webapp.traces.fields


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
        migrations.AlterField(
            model_name="candidate",
            name="decoding",
            field=webapp.traces.fields.OrderedJSONField(default=dict),
        ),
    ]
