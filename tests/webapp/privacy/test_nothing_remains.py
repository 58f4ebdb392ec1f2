"""Plants a marker in every place that a user's text can reach, and erases that user."""

import gzip
import json
import uuid

import pytest
from django.db import connection

from learning.formats.reader import ReadOptions
from tests.spans import chat, chat_span, deliver, span
from tests.webapp.furnishing import PRIVATE, furnish, tables_with
from tests.webapp.helpers import candidate, store, trace
from tests.webapp.privacy.erasing import erased, is_kept, spool_call
from tests.webapp.privacy.remains import remains_of
from webapp.core import spool
from webapp.evals.models import Round
from webapp.evals.tasks import start_due_rounds
from webapp.gateway.recorder import store_spooled
from webapp.rubrics.models import current_rubric
from webapp.traces.models import ImportJob
from webapp.traces.uploads import save_upload, start_import

# No other test has these, since the database's file is searched too.
MARKER = "Quixotrel"
USER = "wyvernaut@example.org"
SAID = f"I am {MARKER}."
# The search index leaves out the letters that a word shares with the one before it.
NEEDLES = (MARKER[3:], USER[3:9])


def send_traces(project, api):
    """Send 8 traces, which each name the user in another way."""
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": SAID}}
    everywhere = trace(SAID, id=f"{MARKER}1", user_id=USER, tags=[MARKER], group=MARKER)
    everywhere["messages"][-1]["tool_calls"] = [call]
    everywhere["metadata"] = {"name": MARKER}
    everywhere["session_id"] = f"{MARKER}-chat"
    records = [
        everywhere,
        trace(SAID, id="in-session", session_id=f"{MARKER}-chat"),
        trace(SAID, id="user", user=USER),
        trace(SAID, id="userId", userId=USER),
        trace(SAID, id="metadata", metadata={"user_id": USER}),
        {"input": {"messages": chat(SAID), "user": USER}, "output": "Yes."},
    ]
    assert api.post("/traces", records).json()["accepted"] == 6
    api.post("/feedback", {"trace_id": f"{MARKER}1", "verdict": "bad", "note": SAID})
    api.post("/pins", {"trace_id": f"{MARKER}1", "expected": SAID})
    api.post("/outcomes", {"session_id": f"{MARKER}-chat", "name": "solved", "value": 1})
    deliver(api, [chat_span(1, 1, chat(SAID, "Spanned.")), span(1, 999, {"user.id": USER})])

    # A conversation, call by call, whose system prompt and tools are filled in for the user.
    system = f"You are talking to {MARKER}. " + "Be kind and brief. " * 100
    tools = [{"type": "function", "function": {"name": "greet", "description": SAID * 40}}]
    texts = []
    for turn in range(4):
        texts.append(f"{SAID} This is turn {turn}.")
        request = {"messages": chat(*texts, system=system), "tools": tools, "user": USER}
        texts.append(f"Hello, {MARKER}.")
        response = {"choices": [{"message": {"role": "assistant", "content": texts[-1]}}]}
        assert api.post("/traces", {"request": request, "response": response}).json()["accepted"]


def send_what_gives_no_trace(api):
    api.post("/traces", {"userId": USER, "messages": SAID})
    api.post("/traces", {"session_id": f"{MARKER}-chat", "messages": SAID})
    api.post("/traces", trace(f"{SAID} Again.", "It contradicts.", id="user"))
    api.post("/traces", f'{{"user": "{USER}", "messages": "{SAID}'.encode())
    deliver(api, [chat_span(2, 1, [], more={"user.id": USER, "note": SAID})])
    api.post("/feedback", {"trace_id": "never", "verdict": "bad", "note": f"{USER}: {SAID}"})
    api.post("/comparisons", {"messages": chat(f"{USER}: {SAID}"), "first": "a", "second": "b"})


def upload_files(project):
    """Upload files of which one is imported, one waits for a worker, and the others never start."""

    def upload(name, data):
        return save_upload(project=project, name=name, chunks=[data], actor="test")

    sheet = f"User ID,Input,Output\n{USER},{SAID},Uploaded.\n{USER},{SAID},\n"
    imported = upload(f"{USER}.csv", sheet.encode())
    ImportJob.perform(start_import(upload=imported, options=ReadOptions(), actor="test").pk)
    lines = [trace(SAID, "Queued.", user_id=USER), trace(PRIVATE, "Queued.", user_id="bo")]
    queued = upload("queued.jsonl", "\n".join(map(json.dumps, lines)).encode())
    start_import(upload=queued, options=ReadOptions(), actor="test")
    upload("wide.csv", sheet.encode("utf-16"))
    upload("packed.csv.gz", gzip.compress(sheet.encode()))


def search_for_the_user(project, api, admin):
    filters = [
        {"user": USER},
        {"q": USER.upper()},
        {"q": f"{MARKER} turn"},
        {"metadata": [f"user_id={USER}", f"name={MARKER}"]},
        {"tag": [MARKER]},
        {"session": f"{MARKER}-chat"},
    ]
    for conditions in filters:
        api.export(**conditions)
    bulk = {"action": "tag", "text": f"from {USER}", "token": uuid.uuid4(), "newest": 1}
    assert admin.post(f"/p/shop/traces/bulk/?q={MARKER}", bulk).status_code == 302
    api.post("/schedule", {"filter": {"metadata": [f"user_id={USER}"]}}, "PUT")
    api.post("/rules", {"name": "one user", "filter": {"user": USER}})
    project.queues.create(name=f"About {USER}", filter={"q": MARKER})


def have_judges_quote_the_user(project, api, judge):
    """Both reasons are about Bo's traces. One quotes an example, and one a similar task."""
    judge.answer = lambda data: {"choice": "bad", "reason": f"It is like: {SAID}"}
    example = {"conversation": SAID, "reply": "Hi", "verdict": "good", "trace_id": "t0"}
    term = {"kind": "judge", "name": "Polite", "criterion": "It is polite."}
    api.post("/rubrics", {"terms": [term]})
    run = project.runs.get()
    project.runs.update(rubric_version=current_rubric(project))
    score = {"term": "Polite", "value": 1.0, "reason": f"It is like: {SAID}"}
    run.groups.create(step=99, groups=[{"trace_id": "t1", "rollouts": [{"scores": [score]}]}])

    api.post("/rubrics", {"terms": [term | {"examples": [example]}]})
    api.post("/rules", {"name": "polite", "backfill": True, "filter": {"session": "s1"}})
    start_due_rounds()
    Round.perform(project.rules.get(name="polite").rounds.get().pk)
    assert MARKER in project.labels.get(trace__external_id="t1", author="rule polite").note


@pytest.mark.django_db(transaction=True)
def test_an_erased_user_is_in_no_table_or_file_and_their_adapters_are_listed(
    project, api, adapters, signed_in, settings, tmp_path, judge, no_wait_for_spool
):
    settings.HOME = tmp_path
    admin = signed_in("admin")
    furnish(project, api, name=MARKER, user=USER)
    candidate(project, "unrelated", adapters["lazy"])
    assert "26 traces" in admin.post("/p/shop/settings/privacy/erase/", {"user_id": USER}).text
    assert len(tables_with(MARKER)) >= 8

    send_traces(project, api)
    send_what_gives_no_trace(api)
    upload_files(project)
    have_judges_quote_the_user(project, api, judge)
    search_for_the_user(project, api, admin)
    [compared] = store(project, trace(PRIVATE, "Compared.", user_id="bo"))
    passing = project.traces.get(external_id="t0")
    project.proposals.create(trace=compared, passing=passing, was_compared=True, reason=SAID)
    project.policy_decisions.create(
        old="old",
        new="new",
        choice="redo",
        rules=project.traces.get(calls__turn=8).conversation.system_prompts,
    )
    (run_folder := project.runs.get().folder).mkdir(parents=True, exist_ok=True)
    (run_folder / "datasets.jsonl").write_text(SAID)
    other_process = spool.Writer()
    early_id = spool_call(other_process, project, SAID, user=USER)
    api.post("/feedback", {"trace_id": early_id, "verdict": "bad", "note": SAID})

    places = {"traces_original", "traces_refusedrecord", "traces_search", "projects_auditentry"}
    places |= {"uploads/", "runs/", "spool/"}
    if connection.vendor == "sqlite":
        places |= {"traces_search_data", "SQLite's files"}
    assert places <= remains_of(NEEDLES[0])

    report = erased(api, USER)
    other_process.let_go()
    store_spooled()

    assert [remains_of(needle) for needle in NEEDLES] == [set(), set()]
    assert (report["state"], report["traces"], report["checks"]) == ("done", 36, 3)
    assert sorted(report["adapters"]) == ["run-1", "run-1-warm-start"]
    assert (project.outcomes.count(), project.refused.count(), report["uploads"]) == (0, 0, 2)
    assert is_kept(project.uploads.get(job=None))
    assert {record["user_id"] for record in api.traces(q=PRIVATE)} == {"bo"}
    assert len(api.traces()) == 26
    for page in ("runs/1/", "runs/1/rollouts/", "releases/1/", "rubric/", "settings/privacy/"):
        assert admin.get(f"/p/shop/{page}").status_code == 200
