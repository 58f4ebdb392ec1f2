"""The commands that call a running installation's API, and need no database or data folder."""

from webapp.cli.pipeline.adapters import adapter
from webapp.cli.pipeline.evaluation import evaluate
from webapp.cli.pipeline.rubrics import rubric
from webapp.cli.pipeline.runs import run

PIPELINE_COMMANDS = [rubric, run, evaluate, adapter]
