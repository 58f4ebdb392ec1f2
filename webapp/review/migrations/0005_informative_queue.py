"""Adds the priority that ranks by what a label teaches, with its job."""

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("review", "0004_proposal_job"),
    ]

    operations = [
        migrations.AlterField(
            model_name="queue",
            name="priority",
            field=models.CharField(
                choices=[
                    ("informative", "What teaches most"),
                    ("newest", "Newest first"),
                    ("complaints", "End users' complaints"),
                    ("uncertain", "Scores nearest to 0.5 first"),
                    ("disputed", "Judge and reviewer disagree"),
                    ("novel", "Unlike anything labelled so far"),
                    ("wrong_turn", "Failures with no wrong reply named"),
                ],
                default="newest",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="queue",
            name="ranking",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="queue",
            name="held_out_requested",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.RemoveConstraint(model_name="draw", name="one_draw_a_trace"),
        migrations.AddField(
            model_name="draw",
            name="split",
            field=models.CharField(
                blank=True,
                choices=[
                    ("train", "Train"),
                    ("validation", "Validation"),
                    ("held-out", "Held-out"),
                ],
                max_length=20,
            ),
        ),
        migrations.AddConstraint(
            model_name="draw",
            constraint=models.UniqueConstraint(
                fields=("queue", "trace", "split"), name="one_draw_a_sample"
            ),
        ),
        migrations.AddField(
            model_name="item",
            name="asks",
            field=models.CharField(
                blank=True,
                choices=[("flag", "Flag"), ("correction", "Correction")],
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="item",
            name="source",
            field=models.CharField(
                choices=[
                    ("reviewer", "Reviewer"),
                    ("simulated", "Simulated"),
                    ("user", "User"),
                    ("judge", "Judge"),
                ],
                default="reviewer",
                max_length=20,
            ),
        ),
        migrations.CreateModel(
            name="RankingJob",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        db_index=True,
                        default="queued",
                        max_length=20,
                    ),
                ),
                ("attempt", models.PositiveIntegerField(default=0)),
                ("heartbeat_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="projects.project",
                    ),
                ),
                (
                    "review_queue",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="ranking_jobs",
                        to="review.queue",
                    ),
                ),
            ],
            options={"abstract": False},
        ),
    ]
