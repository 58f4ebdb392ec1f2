import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evals", "0001_initial"),
        ("rubrics", "0007_group_calls"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="evaluation",
            name="label",
        ),
        migrations.AddField(
            model_name="rule",
            name="applied_terms",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="rule",
            name="calibration_inputs",
            field=models.CharField(blank=True, max_length=32),
        ),
        migrations.AddField(
            model_name="rule",
            name="kind",
            field=models.CharField(
                choices=[
                    ("rubric", "A rubric, which scores each reply"),
                    ("next_message", "What the user wrote next: an objection, a repeat or thanks"),
                ],
                default="rubric",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="stored_calibration",
            field=models.JSONField(null=True),
        ),
        migrations.AlterField(
            model_name="rule",
            name="rubric_version",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.RESTRICT,
                to="rubrics.rubricversion",
            ),
        ),
        migrations.AddIndex(
            model_name="evaluation",
            index=models.Index(
                fields=["rule", "verdict", "timestamp"], name="evaluations_by_verdict"
            ),
        ),
        migrations.AddIndex(
            model_name="evaluation",
            index=models.Index(
                fields=["rule", "verdict", "model", "timestamp"], name="evaluations_by_model"
            ),
        ),
        migrations.AddIndex(
            model_name="evaluation",
            index=models.Index(
                condition=models.Q(("error__gt", "")),
                fields=["rule", "timestamp"],
                name="evaluations_with_errors",
            ),
        ),
    ]
