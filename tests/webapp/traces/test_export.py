import csv
import io
import json
import random

import pytest

from tests.spans import chat
from tests.support import shared
from tests.webapp.helpers import trace

TEXTS = [
    "",
    " ",
    "Zoë 👋",
    "a\u2028b\r\nc",
    '=1+1,"x"',
    "'=quoted",
    "\x00\ud83d",
    "東京",
    "{% x %}",
]


def made_up(rng, number):
    def text():
        return "".join(rng.choices(TEXTS, k=2))

    messages = chat(*(text() for _ in range(2 * rng.randint(1, 3))), system=rng.choice(TEXTS))
    turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    if rng.random() < 0.5:
        function = {"name": "find", "arguments": text()}
        messages[turns[0]] |= {"tool_calls": [{"id": "c", "function": function}], "own": [text()]}
    labels = [
        {
            "verdict": rng.choice(["good", "bad"]),
            "turn": rng.choice([None, *turns]),
            "note": text(),
            "correction": rng.choice([None, text()]),
            "source": rng.choice(["user", "reviewer", "judge", "simulated"]),
            "evidence": rng.random() < 0.2,
            "author": text(),
        }
        for _ in range(rng.randint(0, 3))
    ]
    fields = {
        "id": f"{number}{text()}",
        "tools": [{"type": "function", "function": {"name": text()}}],
        **{name: text() for name in ("model", "user_id", "session_id", "group", "foreign")},
        "timestamp": rng.uniform(1e9, 2e9),
        "tags": [text(), text()],
        "metadata": {text(): [10**18 + number, rng.random(), None, {"labels": text()}]},
        "scores": {text(): rng.random()},
        "calls": [{"turn": turns[-1], "id": f"r{number}", "usage": {"n": 1}, "latency_ms": 0}],
        "split": rng.choice(["train", "held-out"]),
        "incomplete": True,
    }
    return {"messages": messages, "labels": labels} | dict(rng.sample(list(fields.items()), 6))


def lines(api, form):
    return [json.loads(line) for line in api.export(form).splitlines()]


@pytest.mark.parametrize("seed", range(8))
def test_any_export_imports_back_whole(new_api, seed):
    rng = random.Random(seed)
    first = new_api()
    second = new_api()
    receipt = first.post("/traces", [made_up(rng, number) for number in range(30)]).json()
    assert (receipt["accepted"], receipt["rejected"]) == (30, [])
    exported = first.export()
    assert second.post("/traces", exported).json()["accepted"] == 30
    assert first.post("/traces", exported).json()["duplicates"] == 30
    assert first.export() == second.export() == exported


def test_a_long_number_keeps_its_digits_everywhere(api, project, signed_in):
    api.post("/traces", shared("data/awkward/odd-characters.jsonl").read_bytes())
    page = f"/p/shop/traces/{project.traces.get(external_id='long-number').pk}/"
    assert signed_in("viewer").get(page).text.count("912345678901234567") >= 3
    for form in ("tracewheel", "csv", "raw"):
        assert api.export(form).count(b"912345678901234567") == 3


def test_training_data_has_the_corrections_and_nothing_that_was_flagged(api):
    def label(turn, correction=None, source="reviewer"):
        return {"verdict": "bad", "turn": turn, "correction": correction, "source": source}

    three = chat("Q1", "A1", "Q2", "A2", "Q3", "A3")
    flags = {
        "corrected": [label(3, "Better."), label(3), label(5)],
        "flagged": [label(1), label(5, "An end user's words.", "user")],
        "bad throughout": [label(None)],
    }
    api.post("/traces", [{"id": k, "messages": three, "labels": v} for k, v in flags.items()])
    better = {"role": "assistant", "content": "Better."}
    assert lines(api, "openai") == [
        {"messages": [*three[:3], better]},
        {"messages": [three[0], three[1] | {"weight": 0}, *three[2:4]]},
    ]
    assert lines(api, "preferences") == [
        {
            "input": {"messages": three[:3]},
            "preferred_output": [better],
            "non_preferred_output": [three[3]],
        }
    ]


def test_no_csv_cell_runs_as_a_formula_and_the_sheet_imports_back(api, new_api):
    api.post("/traces", shared("data/awkward/markup.jsonl").read_bytes())
    label = {"verdict": "bad", "note": "+1", "correction": "'=2", "source": "judge"}
    api.post("/traces", trace(" =cmd()", "\t-2", id="@id", labels=[label]))
    rows = list(csv.reader(io.StringIO(api.export("csv").decode("utf-8-sig"))))
    assert {"'=1+1", "'@SUM(A1:A2)"} < set(rows[3])
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]

    other = new_api()
    other.post("/traces", api.export("csv"))
    said = [
        [
            (
                item["id"],
                item["messages"],
                item["tags"],
                [[x[k] for k in label] for x in item["labels"]],
            )
            for item in source.traces()
        ]
        for source in (api, other)
    ]
    assert said[0] == said[1]
