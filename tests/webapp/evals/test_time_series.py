from datetime import timedelta

import pytest
from django.utils import timezone

from tests.webapp.helpers import store, trace
from webapp.evals import usage_sample
from webapp.evals.time_series import time_series

DAY = timedelta(days=1)


@pytest.fixture
def since():
    return timezone.now() - 3.5 * DAY


def traffic(count, moment, model, cost=0.5):
    calls = [{"turn": 2, "latency_ms": 80, "usage": {"cost": cost}}]
    return [
        trace(f"{model} {moment} {n}", model=model, timestamp=moment.isoformat(), calls=calls)
        for n in range(count)
    ]


def values(series, title):
    return [point.value for point in series.plots[title]]


def test_a_day_with_no_traffic_is_zero_traces_and_no_latency(project, since):
    store(project, *traffic(2, since, "m"), *traffic(1, since + 2 * DAY, "m"))
    series = time_series(project, None, since, DAY)
    assert values(series, "Traces") == [2, 0, 1, 0]
    assert values(series, "Cost, as reported") == [1, 0, 0.5, 0]
    assert values(series, "Median latency, ms") == [80, None, 80, None]


def test_the_point_of_no_model_lists_only_traces_with_no_model(project, api, since):
    store(project, *traffic(2, since, ""), *traffic(3, since, "m"))
    points = [
        point for point in time_series(project, None, since, DAY).plots["Traces"] if point.query
    ]
    listed = [len(api.get(f"/traces?{point.query}").json()["items"]) for point in points]
    assert listed == [point.value for point in points] == [2, 3]


@pytest.mark.parametrize("max_listed", [1000, 10])
def test_a_sample_leaves_counts_exact_and_scales_the_cost_of_this_project_alone(
    project, new_api, since, monkeypatch, max_listed
):
    monkeypatch.setattr(usage_sample, "_MAX_LISTED_TRACES", max_listed)
    # The few traces here fill only a small part of their stretch of keys.
    monkeypatch.setattr(usage_sample, "_GUESSES_PER_SAMPLED_TRACE", 200)
    monkeypatch.setattr("webapp.evals.time_series._SAMPLE_SIZE", 40)
    monkeypatch.setattr(usage_sample, "_BATCH_SIZE", 50)
    store(project, *traffic(40, since, "m"), *traffic(10, since - DAY, "m", cost=100))
    store(new_api().project, *traffic(10, since, "m", cost=100))
    store(project, *traffic(60, since + DAY, "m", cost=2))

    series = time_series(project, None, since, DAY)
    assert 40 <= series.sampled_traces < series.traces == 100
    assert values(series, "Traces") == [40, 60, 0, 0]
    assert values(series, "Cost, as reported") == pytest.approx([20, 120, 0, 0])


def test_an_estimated_cost_has_its_interval_and_a_larger_sample_can_be_asked_for(
    project, signed_in, since, monkeypatch
):
    monkeypatch.setattr("webapp.evals.time_series._SAMPLE_SIZE", 20)
    monkeypatch.setattr(usage_sample, "_BATCH_SIZE", 20)
    store(project, *traffic(20, since, "m", cost=1), *traffic(20, since + DAY / 9, "m", cost=3))

    estimated = time_series(project, None, since, DAY).plots["Cost, as reported"][0]
    # The costs' standard deviation is about 1, and half of the traces are read.
    assert estimated.margin == pytest.approx(40 * 1.96 * (0.5 / 20) ** 0.5, rel=0.25)
    exact = time_series(project, None, since, DAY, sample_factor=10).plots["Cost, as reported"][0]
    assert (exact.value, exact.margin) == (80, 0)

    viewer = signed_in("viewer")
    assert "estimated from 20 of them" in viewer.get("/p/shop/overview/").text
    assert "estimated from" not in viewer.get("/p/shop/overview/?sample=large").text


def test_the_page_says_when_models_are_left_out(project, signed_in, since):
    for number in range(9):
        store(project, *traffic(1 if number == 3 else 2, since, f"m{number}"))
    plotted = {point.model for point in time_series(project, None, since, DAY).plots["Traces"]}
    assert plotted == {f"m{number}" for number in range(9)} - {"m3"}
    assert "more models, which are not plotted" in signed_in("viewer").get("/p/shop/overview/").text
