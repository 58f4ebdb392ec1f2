"""The migrations run on rows that are put back as an earlier release left them on PostgreSQL."""

import json
from importlib import import_module

import pytest
import zstandard
from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from learning.formats.reader import ReadOptions, read_bytes
from tests.spans import chat, deliver, items_in
from tests.support import shared
from tests.webapp.helpers import store, trace
from webapp.gateway.calls import read_spooled_call
from webapp.releases.models import Pin
from webapp.synthetic.models import SyntheticTask
from webapp.traces.ingest import ingest
from webapp.traces.models import Original, Trace

MIGRATIONS = [
    ("traces", "0008_recover_from_originals"),
    ("releases", "0005_ordered_tools"),
    ("challengers", "0002_ordered_tools"),
]
SCHEMA = {"type": "object", "properties": {"zebra": {"type": "string"}, "ox": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
TALK = chat("Q1 from ada@example.org", "A1", "Q2", "A2")


@pytest.fixture(scope="module")
def models_of_the_time():
    state = MigrationLoader(None).project_state(MIGRATIONS)
    # The tables are today's, in which the messages have moved.
    messages = Trace._meta.get_field("messages").clone()
    state.alter_field("traces", "trace", "messages", messages, preserve_default=True)
    return state.apps


@pytest.fixture
def migrate(models_of_the_time):
    def run():
        for app, name in MIGRATIONS:
            module = import_module(f"{apps.get_app_config(app).name}.migrations.{name}")
            module.Migration.operations[-1].code(models_of_the_time, connection.schema_editor())

    return run


def as_jsonb_sorts(value):
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: (len(key.encode()), key.encode()))
        return {key: as_jsonb_sorts(value[key]) for key in keys}
    return [*map(as_jsonb_sorts, value)] if isinstance(value, list) else value


def forget():
    import_module("webapp.traces.migrations.0011_appending").store_records_whole(apps, None)
    Original.objects.update(depth=None)
    Trace.objects.update(request_settings=None)
    for model in (Trace, Pin, SyntheticTask):
        for row in model.objects.all():
            model.objects.filter(pk=row.pk).update(tools=as_jsonb_sorts(row.tools))


def stored():
    columns = ("external_id", "request_settings", "tools", "prompt_version", "changed_at")
    rows = Trace.objects.order_by("pk").values_list(*columns)
    return [json.dumps(row, default=str) for row in rows]


def assert_recovered(migrate):
    as_ingested = stored()
    forget()
    assert stored() != as_ingested
    for _ in range(2):
        migrate()
        assert stored() == as_ingested


def import_bytes(project, data, **options):
    entries = list(read_bytes(data, ReadOptions(**options)))
    ingest(project=project, entries=entries, via="test")


def pair(turn, **request):
    request = {"messages": TALK[:turn], "tools": TOOLS} | request
    return {"request": request, "response": {"choices": [{"message": TALK[turn]}]}}


def test_real_captures_and_files_give_what_ingest_gives(new_api, migrate):
    wire = shared("data/wire")
    for spans in wire.glob("*.otlp.pb"):
        api = new_api()
        for file in wire.glob(spans.name.replace("otlp", "*")):
            deliver(api, items_in(file))
    files = shared("data/files")
    for file in (wire / "litellm.json", *files.glob("[al]*/*.json*"), *files.glob("ot*/*.json")):
        import_bytes(new_api().project, file.read_bytes())
    assert_recovered(migrate)


@pytest.mark.parametrize("masked", [[], ["email"]])
def test_each_kind_of_record_gives_what_ingest_gives(new_api, migrate, masked):
    own = [{"messages": TALK[: turn + 1], "tools": TOOLS, "top_k": turn} for turn in (3, 1)]
    for records in (
        own,
        [record | {"id": "named"} for record in own],
        [pair(3, top_k=3), pair(1, top_k=1)],
        [pair(turn, top_k=turn) | {"id": "shared"} for turn in (1, 3)],
        [{"input": pair(1, top_k=1)["request"], "output": "A1", "Max Tokens": "9"}],
    ):
        api = new_api()
        api.post("/privacy", {"masked": masked}, "PUT")
        for record in records:
            assert api.post("/traces", record).json()["rejected"] == []
    assert not Trace.objects.filter(request_settings__isnull=True).exists()
    assert_recovered(migrate)


def test_a_sheet_whose_columns_were_chosen_gives_its_settings(project, migrate):
    sheet = b"Asked,Said,Temperature\nQ1,A1,0.5\n"
    import_bytes(project, sheet, columns={"input": "Asked", "output": "Said"})
    assert_recovered(migrate)


def test_a_sub_agents_call_is_found_in_another_traces_record(project, migrate):
    generations = [
        {
            "id": name,
            "type": "GENERATION",
            "startTime": f"2026-01-01T00:0{number}Z",
            "input": name,
            "output": "Done.",
            "modelParameters": {"top_k": number},
        }
        for number, name in enumerate(["agent", "sub-agent", "title"], 1)
    ]
    assert len(set(store(project, {"id": "t", "observations": generations}))) == 3
    assert_recovered(migrate)


@pytest.mark.parametrize("error", ["", "The server is down."])
def test_a_gateway_call_gives_only_what_its_server_read(project, migrate, error):
    call = {"id": "chatcmpl-1", "candidate": "base", "timestamp": 1e9, "error": error}
    sent = pair(1, model="shop", max_tokens=9, stop_sequences=["ignored"])
    sent["response"] = {} if error else sent["response"]
    entry = read_spooled_call({"session": "", "call": call}, json.dumps(sent).encode())
    ingest(project=project, entries=[entry], via="test")
    assert project.traces.get().settings_by_turn()[1].as_request() == {"max_tokens": 9}
    assert_recovered(migrate)


def test_copies_of_tools_take_their_traces_order(api, project, migrate):
    store(project, trace(id="t", tools=TOOLS))
    api.post("/pins", {"trace_id": "t"})
    for trace_id in ("t", "deleted"):
        project.synthetic_tasks.create(trace_id=trace_id, messages=[], tools=TOOLS, solved=0)
    forget()
    migrate()
    copies = [project.pins.get(), *project.synthetic_tasks.order_by("pk")]
    expected = [TOOLS, TOOLS, as_jsonb_sorts(TOOLS)]
    assert json.dumps([copy.tools for copy in copies]) == json.dumps(expected)


def test_an_unreadable_record_costs_no_other_its_settings(project, migrate, caplog):
    damaged = [
        ("json", b"not zstd"),
        ("json", zstandard.compress(b"{not json")),
        ("json", zstandard.compress(b"7")),
        ("json", zstandard.compress(b"[" * 100_000)),
        ("otlp-span", zstandard.compress(b"\xff")),
        ("", b""),
    ]
    *victims, whole = store(project, *(trace(id=number, top_k=3) for number in range(7)))
    for victim, (form, data) in zip(victims, damaged, strict=True):
        victim.originals.update(format=form, data=data)
    forget()
    migrate()
    assert list(project.traces.filter(request_settings__isnull=False)) == [whole]
    assert caplog.text.count("cannot be read again") == 6
