"""The models of runs, forecasts, own loops, learning curves and the schedule."""

from webapp.training.models.learning_curves import LEARNING_CURVES, LearningCurve, Wait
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
    training_adapters_folder,
)
from webapp.training.models.schedule import Schedule, Skip, schedule_of

__all__ = [
    "COVERAGE_JSON",
    "LEARNING_CURVES",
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
    "schedule_of",
    "training_adapters_folder",
]
