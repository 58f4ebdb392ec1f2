from django.apps import AppConfig


class PromptsConfig(AppConfig):
    name = "webapp.prompts"
    # The label names tables, migrations and the files in a backup, so it is a stored format.
    label = "challengers"
