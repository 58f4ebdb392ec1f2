import pytest

from tests import tiny
from tests.stand_in import for_groups_too, stand_in
from tests.support import wait_for
from tests.webapp.helpers import trace

KINDS = list(tiny.KINDS)
TERMS = [
    {"kind": "judge", "name": "Right", "criterion": "It names the kind."},
    {"kind": "check", "name": "Brief", "role": "penalty", "check": "max_words", "limit": 1},
    {"kind": "check", "name": "A kind", "role": "audit", "check": "one_of", "options": KINDS},
]


@for_groups_too
def verdict(data):
    words = data["conversation"][-1]["content"].split()
    return {"choice": "good" if set(tiny.KINDS.get(data.get("reply"), [])) & set(words) else "bad"}


@pytest.mark.slow
def test_a_judges_flags_reach_the_gate_with_no_click(installation):
    with stand_in(verdict) as judge:
        installation.environment |= {
            "TRACEWHEEL_JUDGE_URL": judge.url,
            "TRACEWHEEL_JUDGE_MODEL": "m",
        }
        installation.up()
        app = installation.project("shop")
        config = {"steps": 4, "tasks_per_step": 4, "warm_start_epochs": 1, "validation_tasks": 8}
        for method, route, body in (
            ("PUT", "preferences", {"training_sources": ["judge"]}),
            ("POST", "rubrics", {"terms": TERMS}),
            ("POST", "rules", {"name": "quality"}),
            ("PUT", "schedule", {"every_minutes": 60, "min_new_labels": 200, "config": config}),
        ):
            app.request(method, f"/api/v1/{route}", json=body).raise_for_status()
        traffic = [trace(text, KINDS[n % 2]) for n, (text, _) in enumerate(tiny.questions(200))]
        app.post("/api/v1/traces", json=traffic).raise_for_status()

        def decided():
            assert app.get("/api/v1/runs/1").json().get("state") not in ("failed", "paused")
            return [
                item
                for item in app.get("/api/v1/releases").json()["items"]
                if item["status"] != "offline"
            ]

        [release] = wait_for(decided)
    run = app.get("/api/v1/runs/1").json()
    assert (run["started_by"], list(run["summary"]["sources"])) == ("the schedule", ["judge"])
    [last] = [
        entry["figures"]
        for entry in run["history"]
        if (entry["stage"], entry["step"]) == ("grpo", 4)
    ]
    assert set(last["terms"]) == {"Right", "Brief", "A kind"}
    assert last["skipped_groups"] < last["groups"]
    assert (release["status"], release["challenger"]) == ("live", "run-1")
    assert "better by audit terms" in release["offline"]["reason"]
    assert "a run needs 200" in app.get("/api/v1/schedule").json()["skips"][0]["reason"]
