import json
from datetime import timedelta

import pytest
from django.utils import timezone

from learning.errors import UserError
from learning.formats.reader import ReadOptions, read_bytes
from tests.schemas import doubling_references
from tests.webapp.helpers import store, trace
from webapp.evals.time_series import time_series
from webapp.rubrics.yaml_format import from_yaml
from webapp.traces.export import export_trace

LARGEST_NOTE = "é" * (1 << 19)


@pytest.mark.parametrize("field", ["note", "correction"])
def test_a_new_label_over_1_mb_is_refused_on_every_route(api, project, signed_in, field):
    [stored] = store(project, trace(id="a"))
    label = {"verdict": "bad", field: LARGEST_NOTE + "!"}
    replies = [
        api.post("/feedback", label | {"trace_id": "a"}),
        api.post("/traces", trace(labels=[label])),
        signed_in("reviewer").post(f"/p/shop/traces/{stored.pk}/flag/", label),
    ]
    for reply in replies:
        assert (reply.status_code, f"The {field} is larger than 1 MB" in reply.text) == (400, True)
    at_limit = label | {"trace_id": "a", field: LARGEST_NOTE}
    assert api.post("/feedback", at_limit).status_code == 200


def test_an_export_with_a_larger_note_still_imports(api, project, new_api):
    note = LARGEST_NOTE * 2
    store(project, trace(labels=[{"verdict": "bad", "note": note}]))
    other = new_api()
    assert other.post("/traces", api.export()).json()["accepted"] == 1
    assert other.project.labels.get().note == note


def test_impossible_costs_and_future_traces_stay_out_of_the_plots(project, signed_in):
    now = timezone.now()
    store(
        project,
        trace(calls=[{"turn": 2, "usage": {"cost": 0.25}}]),
        trace(calls=[{"turn": 2, "usage": {"cost": 10**400, "prompt_tokens": 10**400}}]),
        trace(timestamp="2999-01-01T00:00:00Z"),
    )
    series = time_series(project, None, now - timedelta(days=1), timedelta(days=2)).plots
    assert [point.value for point in series["Traces"]] == [2]
    assert [point.value for point in series["Cost, as reported"]] == [0.25]
    page = " ".join(signed_in("viewer").get("/p/shop/overview/").text.split())
    assert "1 trace</a> is dated in the future" in page


def test_a_costly_schema_is_not_saved_but_a_stored_one_opens(api, project, signed_in):
    schema = doubling_references(40)
    terms = [{"kind": "check", "name": "Fits", "check": "json_schema", "json_schema": schema}]
    refusal = api.post("/rubrics", {"terms": terms})
    assert refusal.status_code == 400
    assert "The JSON schema of Fits cannot be used" in refusal.json()["error"]

    project.rubric_versions.create(number=2, terms=terms, author="test")
    assert api.get("/rubrics/2").json()["terms"][0]["json_schema"] == schema
    assert signed_in("admin").get("/p/shop/rubric/").status_code == 200


@pytest.mark.parametrize("opening", [b"[", b"{a: ", b"- ", b"? "])
def test_deep_yaml_is_refused(opening):
    with pytest.raises(UserError, match="nested more than 64 levels"):
        from_yaml(opening * 10_000)


@pytest.mark.parametrize("route", ["/feedback", "/comparisons", "/outcomes", "/rubrics"])
def test_the_api_refuses_a_body_of_too_many_values(api, route):
    reply = api.post(route, json.dumps({"a": [0] * 250_000}).encode())
    assert reply.status_code == 413
    assert reply.json() == {"error": "It holds more than 250,000 JSON values."}


@pytest.mark.parametrize("route", ["/rubrics", "/rules", "/pins", "/outcomes"])
def test_the_api_refuses_a_body_over_8_mb_where_no_traces_are_sent(api, route):
    reply = api.post(route, {"name": "x" * (8 << 20)})
    assert reply.status_code == 413
    assert reply.json() == {"error": "The request is larger than 8 MB: shorten its texts."}


def test_a_refusal_quotes_only_the_start_of_a_long_value(api):
    reply = api.post("/rubrics", {"terms": [{"kind": "x" * 100_000}]})
    assert (reply.status_code, len(reply.json()["error"])) == (422, 1001)


def test_an_exported_trace_of_over_a_million_values_imports_as_a_file(api, project):
    store(project, trace(id="a"))
    metadata = {"embedding": [0] * 1_000_001}
    project.traces.update(metadata=metadata)
    export = json.dumps(export_trace(project.traces.get())).encode()

    [entry] = read_bytes(export, ReadOptions())
    assert entry.record.metadata == metadata
    assert "more than 1,000,000 JSON values" in api.post("/traces", export).text
    [other] = read_bytes(json.dumps(trace(metadata=metadata)).encode(), ReadOptions())
    assert other.error == "It holds more than 1,000,000 JSON values."
