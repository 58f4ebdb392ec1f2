import json

from tests.webapp.helpers import store, trace
from webapp.synthetic.models import SyntheticTask

# PostgreSQL's jsonb would put each shorter key first.
SCHEMA = {"type": "object", "properties": {"zebra": {"type": "string"}, "ox": {"type": "integer"}}}
TOOLS = [{"function": {"parameters": SCHEMA, "name": "find"}, "type": "function"}]
CALL = {"name": "find", "arguments": {"zebra": "Zoë", "ox": 10**30}}


def test_all_that_a_prompt_is_rendered_from_keeps_its_key_order(api, project):
    response_format = {"type": "json_schema", "json_schema": {"schema": SCHEMA, "name": "pet"}}
    label = {"verdict": "bad", "corrected_call": CALL}
    store(project, trace(id="t", tools=TOOLS, response_format=response_format, labels=[label]))
    # A change updates the row, where a new trace is inserted by another route.
    store(project, trace(id="t", tags=["changed"]))
    api.post("/pins", {"trace_id": "t", "expected": "An ox."})
    SyntheticTask.objects.create(project=project, messages=[], tools=TOOLS, solved=0)

    exported = json.loads(api.export())
    found = [exported["tools"], project.pins.get().tools, project.synthetic_tasks.get().tools]
    assert json.dumps(found) == json.dumps([TOOLS] * 3)
    assert json.dumps(exported["request_settings"]["response_format"]) == json.dumps(
        response_format
    )
    assert json.dumps(exported["labels"][0]["corrected_call"]) == json.dumps(CALL)


def test_traces_can_be_told_apart_by_the_database(project):
    store(project, trace(tools=TOOLS, max_tokens=9))
    assert len(project.traces.distinct()) == 1
