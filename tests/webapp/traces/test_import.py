import json
from itertools import permutations

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from learning.formats.reader import ReadOptions
from tests.spans import chat
from tests.support import shared
from tests.webapp.helpers import trace, two_turns
from webapp.traces import ingest
from webapp.traces.importing import import_file
from webapp.traces.models import ImportJob


def imported(api, path, **options):
    *_, progress = import_file(
        project=api.project, path=path, options=ReadOptions(**options), via=""
    )
    return dict(progress.counts)


@pytest.mark.parametrize(
    ("name", "counts", "traces"),
    [
        ("files/openai-ft-cookbook/drone_training.jsonl", {"accepted": 103}, 103),
        ("files/openai-ft-cookbook/toy_chat_fine_tuning.jsonl", {"accepted": 5}, 5),
        ("files/sharegpt-fastchat/dummy_conversation.json", {"accepted": 500}, 500),
        ("files/langfuse-agentprism/langfuse-1.json", {"accepted": 1}, 1),
        ("files/otlp-openinference/rag_earnings_agent.json", {"accepted": 1, "ignored": 17}, 1),
        ("files/anthropic-messages/calls.jsonl", {"accepted": 22}, 18),
        ("awkward/spreadsheet.csv", {"accepted": 3}, 3),
        ("wire/pydantic-ai.otlp.pb", {"accepted": 3, "ignored": 5}, 1),
        ("wire/otel-genai-events.logs.pb", {"accepted": 3}, 1),
    ],
)
def test_a_real_file_imports_once_and_exports_whole(new_api, name, counts, traces):
    api = new_api()
    other = new_api()
    assert imported(api, shared(f"data/{name}")) == counts
    exported = api.export()
    originals = api.project.originals.count()
    assert exported.count(b"\n") == traces
    assert imported(api, shared(f"data/{name}"))["duplicate"] == counts["accepted"]
    assert (api.export(), api.project.originals.count()) == (exported, originals)
    other.post("/traces", exported)
    assert "accepted" not in imported(other, shared(f"data/{name}"))
    assert other.export() == exported


def test_the_spreadsheet_brings_its_labels(api):
    api.post("/traces", shared("data/awkward/spreadsheet.csv").read_bytes())
    found = [
        (item["messages"][0]["content"], [(x["verdict"], x["correction"]) for x in item["labels"]])
        for item in reversed(api.traces())
    ]
    assert found == [
        ("Is the café fee 2,50 €?", [("good", None)]),
        ("Two lines;\none cell", [("bad", "Yes.")]),
        ("Not reviewed yet", []),
    ]


def test_langfuse_keeps_the_innermost_generation_and_the_scores(api):
    api.post("/traces", shared("data/files/langfuse-agentprism/langfuse-1.json").read_bytes())
    [stored] = api.traces(score="is_same_language", score_min=1)
    assert [message["role"] for message in stored["messages"]] == [
        "system",
        "assistant",
        "user",
        "assistant",
    ]
    assert stored["id"] == "845c2c534cee1b98266081dd72ed3c30"
    assert (stored["user_id"], len(stored["tools"])) == ("u-V6W6PTVby8m2hV4pVzUuE", 3)
    assert stored["calls"][0]["usage"]["prompt_tokens"] > 0


def test_anthropics_streams_keep_reasoning_and_tool_calls(api):
    api.post("/traces", shared("data/files/anthropic-messages/calls.jsonl").read_bytes())
    thinking = [
        item for item in api.traces(q="fixed_version") if "reasoning_content" in item["messages"][1]
    ]
    [(_, call, result, _)] = [item["messages"] for item in thinking]
    assert call["tool_calls"][0]["function"] == {"name": "fixed_version", "arguments": "{}"}
    assert (result["tool_call_id"], result["content"]) == (call["tool_calls"][0]["id"], "0.32a0")


def test_flat_json_takes_chosen_columns(new_api):
    api = new_api()
    columns = {"messages": "traj", "verdict": "reward", "group": "task_id"}
    counts = imported(api, shared("data/tau-airline/gpt-4o-airline.json"), columns=columns)
    assert (counts, len(api.traces(label="good"))) == ({"accepted": 200}, 84)


def test_a_reviewed_sheet_adds_labels_and_no_traces(api):
    api.post("/traces", b"input,output,verdict\nQ,A,\n")
    api.post("/traces", b"input,output,verdict\nQ,A,bad\n")
    assert [len(item["labels"]) for item in api.traces()] == [1]


def test_calls_with_no_id_that_extend_each_other_are_one_trace(api):
    [longer] = api.post("/traces", two_turns(tags=["b"])).json()["ids"]
    api.post("/feedback", {"trace_id": longer, "verdict": "bad"})
    api.post("/traces", [trace(tags=["a"]), trace(user_id="someone else")])
    _, joined = api.traces()
    assert (len(joined["messages"]), joined["tags"]) == (5, ["a", "b"])
    assert [label["turn"] for label in joined["labels"]] == [None]
    assert api.get(f"/traces/{longer}").json() == joined


def test_responses_are_joined_by_the_previous_id_and_wait_for_it(api):
    def pair(number):
        request = {"input": f"Q{number}", "previous_response_id": number and f"r{number - 1}"}
        output = [{"role": "assistant", "content": f"A{number}"}]
        return {"request": request, "response": {"id": f"r{number}", "output": output}}

    api.post("/traces", [pair(2), pair(0)])
    api.post("/feedback", {"trace_id": "r2", "verdict": "bad"})
    assert [item["incomplete"] for item in api.traces()] == [False, True]
    api.post("/traces", pair(1))
    [stored] = api.traces()
    assert stored["messages"] == chat("Q0", "A0", "Q1", "A1", "Q2", "A2")
    assert (stored["incomplete"], stored["labels"][0]["turn"]) == (False, 5)


def test_pairs_may_share_an_id_only_within_a_conversation(api):
    def pair(*texts):
        *asked, reply = chat(*texts)
        return {
            "id": "x",
            "request": {"messages": asked},
            "response": {"choices": [{"message": reply}]},
        }

    receipt = api.post("/traces", [pair("Q", "A"), pair("Q", "A", "R", "B"), pair("Z", "Y")]).json()
    assert [rejection["index"] for rejection in receipt["rejected"]] == [2]
    assert [(item["id"], len(item["messages"])) for item in api.traces()] == [("x", 4)]


def test_feedback_on_a_pairs_id_names_its_turn_in_any_order(new_api):
    def pair(name, *texts):
        *asked, reply = chat(*texts)
        return "/traces", {"id": name, "messages": asked, "response": reply["content"]}

    steps = [pair("one", "Q", "A"), pair("two", "Q", "A", "R", "B")]
    steps += [("/feedback", {"trace_id": name, "verdict": "bad"}) for name in ("one", "two")]
    for order in permutations(steps):
        api = new_api()
        for step in order:
            api.post(*step)
        [stored] = api.traces()
        assert stored["messages"] == chat("Q", "A", "R", "B")
        assert sorted(label["turn"] for label in stored["labels"]) == [1, 3]


def test_a_shared_opening_mixes_no_groups_tags_or_metadata(new_api):
    def call(second, *more, **fields):
        return {"messages": chat("Hi", "Hello!", *more), "timestamp": 10**9 + second, **fields}

    calls = [call(0), call(3, "Secret", "OK", group="other customer")]
    calls += [
        call(n, letter, "OK", tags=[letter], metadata={"who": letter})
        for n, letter in enumerate("BC", 1)
    ]
    for order in permutations(calls):
        api = new_api()
        for one in order:
            api.post("/traces", one)
        found = {
            (*item["tags"], *item["metadata"].values(), item["group"]) for item in api.traces()
        }
        assert found == {("B", "B", ""), ("C", "C", ""), ("other customer",)}


def test_many_identical_openings_each_get_their_continuation(api):
    for more in ((), ("And?", "So.")):
        api.post("/traces", [{"messages": chat("Hi", "Hello!", *more), "n": n} for n in range(40)])
    assert [len(item["calls"]) for item in api.traces()] == [2] * 40


def test_an_upload_is_previewed_and_resumes_where_its_worker_died(api, signed_in, monkeypatch):
    admin = signed_in("admin")
    rows = "".join(f"Q{n},A{n}\n" for n in range(5))
    file = SimpleUploadedFile("<b>.csv", f"Frage,Antwort\n{rows}Q,\n".encode())
    url = admin.post("/p/shop/imports/", {"file": file}).url
    assert "No column is named as the input" in admin.post(url).text
    chosen = {"input": "Frage", "output": "Antwort"}
    assert "A4" in admin.get(url, chosen).text
    assert api.traces() == []
    for _ in range(2):
        admin.post(url, chosen)
    ImportJob.objects.update(entries_read=2, counts={"accepted": 2})
    monkeypatch.setattr(ingest, "BATCH_ENTRIES", 2)
    ImportJob.perform(ImportJob.objects.get().pk)
    page = admin.get(url).text
    assert "5 stored, 0 known, 1 refused" in page
    assert "Its output is empty." in page
    assert "<b>" not in page
    assert [json.dumps(item["messages"][0]["content"]) for item in api.traces()] == [
        '"Q4"',
        '"Q3"',
        '"Q2"',
    ]
