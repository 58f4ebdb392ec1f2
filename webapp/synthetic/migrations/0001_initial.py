"""These models come from the app `challengers`. The tables stay as they are."""

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import webapp.traces.fields


class Migration(migrations.Migration):
    dependencies = [
        ("challengers", "0003_synthetic_app"),
        ("deployments", "0008_thinking"),
        ("projects", "0002_production"),
        ("rubrics", "0005_episodes"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="GenerationJob",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True,
                                primary_key=True,
                                serialize=False,
                                verbose_name="ID",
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
                        ("author", models.CharField(max_length=160)),
                        ("findings", models.JSONField(default=dict)),
                        ("count", models.PositiveIntegerField()),
                        ("document_name", models.CharField(blank=True, max_length=200)),
                        ("document", models.TextField(blank=True)),
                        (
                            "candidate",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="+",
                                to="deployments.candidate",
                            ),
                        ),
                        (
                            "project",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="%(class)ss",
                                to="projects.project",
                            ),
                        ),
                        (
                            "rubric_version",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                to="rubrics.rubricversion",
                            ),
                        ),
                    ],
                    options={
                        "db_table": "challengers_writing",
                    },
                ),
                migrations.CreateModel(
                    name="SyntheticTask",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True,
                                primary_key=True,
                                serialize=False,
                                verbose_name="ID",
                            ),
                        ),
                        ("trace_id", models.CharField(blank=True, max_length=200)),
                        ("document_name", models.CharField(blank=True, max_length=200)),
                        ("question", models.TextField()),
                        ("reference", models.TextField()),
                        ("messages", models.JSONField()),
                        ("tools", webapp.traces.fields.OrderedJSONField()),
                        ("solved", models.FloatField()),
                        (
                            "verdict",
                            models.CharField(
                                choices=[
                                    ("unreviewed", "Unreviewed"),
                                    ("accepted", "Accepted"),
                                    ("rejected", "Rejected"),
                                ],
                                default="unreviewed",
                                max_length=20,
                            ),
                        ),
                        ("created_at", models.DateTimeField(auto_now_add=True)),
                        (
                            "project",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="synthetic_tasks",
                                to="projects.project",
                            ),
                        ),
                    ],
                    options={
                        "db_table": "challengers_synthetictask",
                    },
                ),
            ]
        )
    ]
