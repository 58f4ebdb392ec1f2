"""Finds the training adapters that ended runs and forecasts have left loaded on a server.

A job publishes its adapters in `adapters/.training/FOLDER/`, and unloads each after use. A job
that is cancelled or killed cannot, and its adapter would go on taking one of the server's slots.
"""

from collections.abc import Mapping
from pathlib import PurePosixPath

from webapp.core.jobs import ACTIVE
from webapp.deployments.targets import Target
from webapp.projects.models import Project

TRAINING_FOLDER = ".training"
"""The folder inside `adapters/` in which runs, forecasts and the doctor publish their adapters."""

_FORECAST_PREFIX = "forecast-"


def abandoned_training_adapters(target: Target, loaded: Mapping[str, str]) -> list[str]:
    """Return the names of the loaded adapters whose run or forecast has ended.

    `loaded` maps each name to its path. It must have been read before this call: a job that
    becomes active afterwards gives its adapters new names, so none of them can be returned.
    """
    # Another installation's adapters are in another folder.
    training_folder = PurePosixPath(target.path_of(TRAINING_FOLDER))
    abandoned = []
    for name, path in loaded.items():
        job_folder = PurePosixPath(path).parent
        if job_folder.parent == training_folder and _has_ended(job_folder.name):
            abandoned.append(name)
    return abandoned


def _has_ended(folder_name: str) -> bool:
    """Tell whether the database shows that the job which publishes in this folder has ended.

    A run's folder is named for its primary key, and a project's forecasts share one folder. The
    doctor has no row, so it never counts as ended. Training is a later stage than deployments, so
    its rows are reached through the project.
    """
    number = folder_name.removeprefix(_FORECAST_PREFIX)
    if not number.isdecimal():
        return False

    if folder_name.startswith(_FORECAST_PREFIX):
        rows = Project.objects.filter(pk=int(number), forecasts__isnull=False)
        states = set(rows.values_list("forecasts__state", flat=True))
    else:
        rows = Project.objects.filter(runs__pk=int(number))
        states = set(rows.values_list("runs__state", flat=True))
    return bool(states) and states.isdisjoint(ACTIVE)
