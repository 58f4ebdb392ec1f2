import json

from learning.formats.entries import TraceEntry
from learning.formats.native import read_trace
from tests.webapp.helpers import trace
from webapp.traces.ingest import batches


def test_records_share_their_tools_only_where_they_would_be_stored_alike():
    schemas = [
        '{"default": 1, "title": "n"}',
        '{"default": 1, "title": "n"}',
        '{"default": true, "title": "n"}',
        '{"title": "n", "default": true}',
    ]
    entries = []
    for schema in schemas:
        function = {"name": "count", "parameters": json.loads(schema)}
        record = read_trace(trace("Hello", tools=[{"type": "function", "function": function}]))
        entries.append(TraceEntry(record, raw=None))

    [batch] = batches(entries)
    tools = [entry.record.tools for entry in batch]
    assert tools[0] is tools[1]
    assert [json.dumps(tool["function"]["parameters"]) for [tool] in tools] == schemas
