"""Stored evidence is served as it was stored, and goes on where it left off."""

import json

from learning.types.records import DELETED, without_customer_text
from tests.webapp.helpers import candidate, go_live
from webapp.releases.evidence import ExperimentState, OfflineEvidence
from webapp.releases.live.decision import LiveComparison
from webapp.releases.live.guardrails import FIRST_CALL, CallMetrics
from webapp.releases.rule import ReleaseRule

CASE = {"trace_id": "t", "query": "Hi", "reference": None, "champion": "Hello", "challenger": None}
MEASURE = {
    "name": "held-out references",
    "tasks": 20,
    "champion": 1.0,
    "challenger": 0.5,
    "interval": [-0.7, -0.2],
    "regressions": [CASE],
    "a_key_of_an_earlier_release": 1,
}
OFFLINE = {"measures": [MEASURE], "episodes": {"played": 0, "dropped": 2, "turns": [None, None]}}


def test_evidence_with_missing_and_extra_keys_is_served_unchanged(
    project, api, adapters, signed_in
):
    candidate(project, "new", adapters["right"])
    go_live(project)
    live = {"units": 2, "interval": [-1.0, 1.0], "champion": {"units": 1, "mean": 0.0}}
    shadow = {"requests": 3, "text": 2, "tools": 1, "champion": 80.0, "challenger": None}
    project.releases.update(offline=OFFLINE, shadow=shadow, live=live)

    release = api.get("/releases/1").json()
    stages = [release[stage] for stage in ("offline", "shadow", "live", "holdback")]
    assert stages == [OFFLINE, shadow, live, {}]
    assert "Where the challenger is worse" in signed_in("viewer").get("/p/shop/releases/1/").text


def test_erasure_finds_a_cases_text_and_leaves_the_measure():
    erased = without_customer_text(OfflineEvidence.model_validate(OFFLINE), {"t"})
    erased_case = CASE | {"query": DELETED, "champion": DELETED}
    assert erased.as_json()["measures"] == [MEASURE | {"regressions": [erased_case]}]


def test_a_comparison_goes_on_from_its_stored_state():
    def add_units(comparison, arms):
        for arm in arms:
            comparison.add_value(arm, float(arm == "challenger"))
            call = CallMetrics(failed=False, latency_ms=100, tools=[arm])
            comparison.guardrails.add_calls(FIRST_CALL, arm, [call])

    unbroken = LiveComparison(ReleaseRule())
    add_units(unbroken, ["champion", "challenger", "challenger"] * 10)
    stored = json.dumps(unbroken.state().as_json())
    resumed = LiveComparison.from_state(ReleaseRule(), ExperimentState.model_validate_json(stored))
    for comparison in (unbroken, resumed):
        add_units(comparison, ["champion"] * 10)
    assert resumed.evidence() == unbroken.evidence()
