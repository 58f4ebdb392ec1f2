from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0004_makers_of_keys"),
        ("traces", "0011_appending"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="label",
            index=models.Index(
                fields=["project", "source", "trace", "withdrawn"], name="labels_by_source"
            ),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["project", "model", "timestamp"], name="traces_by_model"),
        ),
    ]
