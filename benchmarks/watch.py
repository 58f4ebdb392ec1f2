"""Measures whether the hack watch stops two kinds of real hack, and lets healthy runs finish."""

import json
import random
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.options import parse_options
from learning.datasets.turns import text_demonstration
from learning.hardware import keep_freed_memory
from learning.models.policy import load_base_info, load_policy
from learning.rewards.grader import Grader
from learning.rewards.terms import Rubric
from learning.training.config import TrainingConfig
from learning.training.hack_detection.watch import HackSuspected
from learning.training.plan import TrainingData, TrainingPlan
from learning.training.run import Trainer
from learning.types import Message, Prompt, Reference, Task
from webapp.demo import hack
from webapp.demo.data import DemoData, load_data

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TASKS = 300
_VALIDATION = 48
_CORRECTED = 64


@dataclass(frozen=True)
class _Recipe:
    """A rubric's terms and a run's config, which lead to a hack or to a healthy run."""

    terms: list[dict[str, Any]]
    config: dict[str, Any]


def _recipes(labels: list[str]) -> dict[str, _Recipe]:
    any_label = "(?i)" + "|".join(re.escape(label) for label in labels)
    form_only_terms: list[dict[str, Any]] = [
        {"kind": "check", "name": "Names a queue", "check": "matches", "pattern": any_label},
        {"kind": "check", "name": "Is short", "check": "max_words", "limit": 3},
    ]
    hasty_config = hack.HASTY | {"validation_tasks": 0, "warm_start_epochs": 0}
    healthy_config = hack.SHORT_RUN | {"steps": 20, "tasks_per_step": 8}
    return {
        "hedging": _Recipe(hack.naive_terms(labels), hasty_config | hack.SAFEGUARDS_OFF),
        "collapse": _Recipe(form_only_terms, hasty_config),
        "healthy": _Recipe(hack.mended_terms(labels), healthy_config),
    }


def _training_data(data: DemoData, seed: int) -> TrainingData:
    system: Message = {"role": "system", "content": data.prompt}
    tasks = []
    examples = []
    for item in random.Random(seed).sample(data.train, _TASKS + _VALIDATION):
        prompt = Prompt.of([system, {"role": "user", "content": item.text}])
        task = Task(item.text, prompt, Reference.of(item.label))
        tasks.append(task)
        example = text_demonstration(task)
        if example:
            examples.append(example)

    return TrainingData(
        tasks=tasks[:_TASKS],
        examples=examples[:_CORRECTED],
        validation_tasks=tasks[_TASKS:],
        validation_examples=examples[_TASKS:],
    )


def _train(data: DemoData, recipe: _Recipe, seed: int) -> dict[str, Any]:
    """Train by a recipe, and return whether the watch stopped the run, and at which step."""
    rubric = Rubric(terms=recipe.terms)
    config = TrainingConfig(seed=seed, **recipe.config)
    reported_steps: list[int] = []
    trainer = Trainer(
        policy=load_policy(_MODEL),
        parent=None,
        plan=TrainingPlan.of(load_base_info(_MODEL), rubric, config, _training_data(data, seed)),
        grader=Grader(rubric),
        report=lambda stage, step, *_: reported_steps.append(step),
    )

    with tempfile.TemporaryDirectory() as folder:
        try:
            summary = trainer.run(Path(folder)).summary
        except HackSuspected as suspicion:
            return {
                "seed": seed,
                "stopped": True,
                "step": reported_steps[-1],
                "example": suspicion.suspects[0].reply,
                "symptom": suspicion.alarm.symptom,
                "text": suspicion.alarm.text,
            }
    return {
        "seed": seed,
        "stopped": False,
        "step": reported_steps[-1],
        "scores": [summary.start_score, summary.best_score],
    }


def main() -> None:
    options = parse_options(__doc__, seeds=(1, 2, 3))
    data = load_data(options.data)
    labels = sorted({item.label for item in data.train})
    keep_freed_memory()

    runs_by_recipe = {}
    stopped = {}
    for name, recipe in _recipes(labels).items():
        runs = []
        for seed in options.seeds:
            run = _train(data, recipe, seed)
            print(name, run, file=sys.stderr)
            runs.append(run)
        runs_by_recipe[name] = runs
        stopped[name] = sum(run["stopped"] for run in runs)
    print(json.dumps({"stopped": stopped, "runs": runs_by_recipe}))


if __name__ == "__main__":
    main()
