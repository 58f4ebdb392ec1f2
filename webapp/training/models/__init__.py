"""The models of runs, forecasts, own loops, learning curves and the schedule."""

from webapp.training.models.learning_curves import LearningCurve, Wait, learning_curves_folder
from webapp.training.models.own_loop import Completion, Submission
from webapp.training.models.runs import (
    COVERAGE_JSON,
    OPEN_RELEASES,
    Forecast,
    Pause,
    Run,
    RunStep,
    Stage,
    StartingPoint,
    StepGroups,
    SubprocessJob,
    TrainingJob,
    runs_folder,
    training_adapters_folder,
)
from webapp.training.models.schedule import Schedule, Skip, schedule_of

__all__ = [
    "COVERAGE_JSON",
    "OPEN_RELEASES",
    "Completion",
    "Forecast",
    "LearningCurve",
    "Pause",
    "Run",
    "RunStep",
    "Schedule",
    "Skip",
    "Stage",
    "StartingPoint",
    "StepGroups",
    "Submission",
    "SubprocessJob",
    "TrainingJob",
    "Wait",
    "learning_curves_folder",
    "runs_folder",
    "schedule_of",
    "training_adapters_folder",
]
