from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("review", "0006_rank_default_queues")]

    operations = [
        migrations.AddField(
            model_name="queue",
            name="awaited_ids",
            field=models.JSONField(default=list),
        ),
        migrations.RemoveConstraint(model_name="item", name="one_item_each"),
        migrations.AddConstraint(
            model_name="item",
            constraint=models.UniqueConstraint(
                fields=("queue", "trace", "reviewer", "asks"), name="one_item_each"
            ),
        ),
    ]
