from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("training", "0007_learning_curves"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="missed_gate",
            field=models.TextField(blank=True, db_default=""),
        ),
        migrations.AlterField(
            model_name="run",
            name="stage",
            field=models.CharField(
                choices=[
                    ("preparing", "Building tasks and the reward"),
                    ("rate_search", "Trying learning rates for the warm start"),
                    ("warm_start", "Warm start"),
                    ("grpo", "GRPO"),
                ],
                default="preparing",
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="runstep",
            name="stage",
            field=models.CharField(
                choices=[
                    ("preparing", "Building tasks and the reward"),
                    ("rate_search", "Trying learning rates for the warm start"),
                    ("warm_start", "Warm start"),
                    ("grpo", "GRPO"),
                ],
                max_length=20,
            ),
        ),
    ]
