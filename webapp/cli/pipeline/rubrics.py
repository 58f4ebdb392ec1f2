"""`tracewheel rubric apply`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from webapp.cli.pipeline.command import Outcome, pipeline_command, read_start

if TYPE_CHECKING:
    from webapp.cli.pipeline.client import Client


@click.group()
def rubric() -> None:
    """Manage a project's rubric, by the API."""


@rubric.command()
@click.argument("file", type=Path)
@pipeline_command
def apply(client: "Client", file: Path) -> Outcome:
    """Make a YAML file the rubric in use. Applying it again changes nothing."""
    from webapp.rubrics.yaml_format import MAX_FILE_BYTES, from_yaml

    terms = from_yaml(read_start(file, MAX_FILE_BYTES)).terms_as_json()
    saved = client.post("/rubrics", json={"terms": terms})
    if saved["changed"]:
        return Outcome(f"Version {saved['version']} of the rubric is now in use.", saved)
    return Outcome(f"Version {saved['version']} has these terms, so nothing changed.", saved)
