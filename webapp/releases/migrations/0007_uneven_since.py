from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("releases", "0006_leaderboard_app")]

    operations = [
        migrations.AddField("experiment", "uneven_since", models.DateTimeField(null=True)),
    ]
