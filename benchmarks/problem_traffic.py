"""Conversations with a shop's assistant, among which known kinds of failure are planted."""

import random
from pathlib import Path
from typing import Any, NamedTuple

import yaml

CONVERSATIONS = 2000
ONE_OFF = "one-off"

_CASES = Path(__file__).with_name("problem_cases.yaml")
# No wording is used more than twice, so none can make a problem by itself.
_SIZES = (40, 35, 30, 25, 20)
_GOOD_LABELS = 300
_SOURCES = ("reviewer", "reviewer", "judge", "user")


class PlantedTraffic(NamedTuple):
    traces: list[dict[str, Any]]
    kinds: dict[str, str]
    """The kind of each failed trace, by its id."""


def planted_traffic(case_set: str, seed: int) -> PlantedTraffic:
    """Return the traffic in a random order. A failure's question says nothing of its kind."""
    rng = random.Random(seed)
    cases = yaml.safe_load(_CASES.read_text("utf-8"))
    planted = cases[case_set]
    good_reply = cases["good_reply"]

    failures = [(ONE_OFF, good_reply, note) for note in planted["one_offs"]]
    sizes = rng.sample(_SIZES, len(_SIZES))
    for (kind, case), size in zip(planted["kinds"].items(), sizes, strict=True):
        notes = 2 * rng.sample(case["notes"], len(case["notes"]))
        failures += [(kind, case["reply"], note) for note in notes[:size]]

    traces = []
    kinds = {}
    for number in range(CONVERSATIONS):
        blanks = {"item": rng.choice(cases["items"]), "order": 10_000 + number}
        trace_id = f"conversation-{number}"
        reply = good_reply
        labels = []
        if number < len(failures):
            kinds[trace_id], reply, note = failures[number]
            source = rng.choice(_SOURCES)
            labels.append({"verdict": "bad", "source": source, "note": note.format_map(blanks)})
        elif number < len(failures) + _GOOD_LABELS:
            labels.append({"verdict": "good", "source": "reviewer"})

        messages = [
            {"role": "user", "content": rng.choice(cases["questions"]).format_map(blanks)},
            {"role": "assistant", "content": reply.format_map(blanks)},
        ]
        traces.append({"id": trace_id, "messages": messages, "labels": labels})
    rng.shuffle(traces)
    return PlantedTraffic(traces, kinds)
