"""Each queue's tasks. Upkeep takes all the rest: sweeps, health checks and webhooks."""

QUEUES = {
    "upkeep": [],
    "ingest": ["traces.tasks.import_upload", "traces.tasks.act_in_bulk", "privacy.tasks.erase"],
    "judging": [
        *("rubrics.tasks.probe_rubric", "rubrics.tasks.try_rubric", "rubrics.tasks.check_suite"),
        *("evals.tasks.evaluate", "releases.tasks.compare_offline", "releases.tasks.grade_units"),
        *("environments.tasks.survey", "environments.tasks.play"),
        *("challengers.tasks.try_prompt", "challengers.tasks.optimise"),
        *("challengers.tasks.write_tasks", "releases.tasks.rank_candidates"),
        "review.tasks.propose",
    ],
    "training": ["training.tasks.train", "training.tasks.forecast"],
}
