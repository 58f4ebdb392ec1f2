from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("releases", "0007_uneven_since"),
    ]

    operations = [
        migrations.AddField(
            model_name="release",
            name="offline_only",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
