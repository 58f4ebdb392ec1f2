"""Sets word overlap beside the comparison by meaning, on right and wrong replies of each kind."""

import argparse
import json
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from benchmarks.options import DATA, read_airline_records, read_json_lines
from learning.rewards.entailment import EntailmentModel
from learning.rewards.meaning import ReplyAndReference, score_by_meaning
from learning.rewards.overlap import word_overlap
from learning.rewards.score import PASS_MARK
from learning.types import Prompt, Reply
from learning.types.tool_calls import ToolCall, calls_in
from webapp.demo.data import read_items

_DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_SAMPLE = 200
_FREE_TEXT_ARGUMENTS = ("thought", "summary", "notes", "query")


@dataclass(frozen=True)
class Case:
    """A reply that is known to be right or wrong, with its reference."""

    kind: str
    is_right: bool
    comparison: ReplyAndReference


def _case(kind: str, is_right: bool, reference: Reply, reply: Reply, question: str = "") -> Case:
    prompt = Prompt.of([{"role": "user", "content": question}])
    return Case(kind, is_right, ReplyAndReference(prompt, reference, reply))


def _written_cases(part: str) -> Iterator[Case]:
    """Yield the model-written cases of free text. Repeating the question is always wrong."""
    file = Path(__file__).with_name("meaning_cases.yaml")
    for entry in yaml.safe_load(file.read_text())[part]:
        question = entry.pop("question")
        reference = Reply(entry.pop("reference"))
        entry["echo"] = [question, *entry.get("echo", [])]
        for kind, replies in entry.items():
            for reply in replies:
                yield _case(f"text: {kind}", kind == "right", reference, Reply(reply), question)


def _defacto_cases(path: Path) -> Iterator[Case]:
    """Yield summaries that have an error, each with a person's correction as its reference."""
    records = read_json_lines(path)
    corrected = [record for record in records if record["has_error"]]
    for record in random.Random(0).sample(corrected, _SAMPLE):
        reference = Reply(record["feedback"]["summary"])
        yield _case("defacto: erroneous summary", False, reference, Reply(record["candidate"]))


def _json_cases(data: Path) -> Iterator[Case]:
    """Yield JSON objects that are reordered, fenced or given one mistake."""
    items = read_items(data / "assistant-slots" / "train.csv")
    rng = random.Random(0)
    for item in rng.sample(items, _SAMPLE):
        fields = json.loads(item.label)
        reference = Reply(item.label)
        reordered = json.dumps(dict(reversed(fields.items())), indent=2)
        yield _case("json: reordered", True, reference, Reply(reordered))
        yield _case("json: fenced", False, reference, Reply(f"```json\n{item.label}\n```"))
        for kind, wrong in _with_one_mistake(fields, list(fields), rng).items():
            yield _case(f"json: {kind}", False, reference, Reply(json.dumps(wrong)))


def _distinct_calls(data: Path) -> list[ToolCall]:
    """Return the calls of coffee-orders and tau-airline that have arguments, each one once."""
    calls: list[ToolCall] = []
    for order in read_json_lines(data / "coffee-orders" / "train.jsonl"):
        calls += calls_in(order["messages"])
    for record in read_airline_records(data / "tau-airline"):
        calls += calls_in(record["traj"])

    calls_by_key = {call.key: call for call in calls if call.arguments}
    return list(calls_by_key.values())


def _call_cases(data: Path) -> Iterator[Case]:
    """Yield tool calls that are given one mistake, and pairs of calls in the other order."""
    calls = _distinct_calls(data)
    rng = random.Random(0)
    for call in rng.sample(calls, _SAMPLE):
        reference = Reply(calls=(call,))
        exact_names = [name for name in call.arguments if name not in _FREE_TEXT_ARGUMENTS]
        for kind, arguments in _with_one_mistake(call.arguments, exact_names, rng).items():
            wrong_call = ToolCall(call.name, arguments)
            yield _case(f"call: {kind}", False, reference, Reply(calls=(wrong_call,)))

        other = rng.choice(calls)
        in_order = Reply(calls=(call, other))
        reordered = Reply(calls=(other, call))
        yield _case("call: parallel, reordered", True, in_order, reordered)


def _handover_cases(data: Path) -> Iterator[Case]:
    """Yield pairs of summaries for a human agent. Those of one task count as the same."""
    handovers = [
        (record["task_id"], Reply(calls=(call,)))
        for record in read_airline_records(data / "tau-airline")
        for call in calls_in(record["traj"])
        if call.name == "transfer_to_human_agents"
    ]
    same_task = []
    other_task = []
    for (task, reference), (other, reply) in combinations(handovers, 2):
        if task == other:
            same_task.append(_case("summary argument: same task", True, reference, reply))
        else:
            other_task.append(_case("summary argument: other task", False, reference, reply))
    yield from same_task
    yield from random.Random(0).sample(other_task, len(same_task))


def _with_one_mistake(
    fields: dict[str, Any], names: list[str], rng: random.Random
) -> dict[str, Any]:
    """Return copies of an object that each have one mistake, among the fields in `names`."""
    dropped = rng.choice(list(fields))
    copies = {"one missing": {name: value for name, value in fields.items() if name != dropped}}
    if len(names) >= 2:
        one, other = rng.sample(names, 2)
        if fields[one] != fields[other]:
            copies["two swapped"] = fields | {one: fields[other], other: fields[one]}
    return copies


def _measure(cases: list[Case], entailment: EntailmentModel) -> dict[str, Any]:
    """Return the share of the cases that each method puts on the right side of the pass mark."""
    comparisons = [case.comparison for case in cases]
    started = time.process_time()
    scores = score_by_meaning(comparisons, judge=None, entailment=entailment)
    seconds = time.process_time() - started
    overlaps = [word_overlap(pair.reply.text, pair.reference.text) for pair in comparisons]

    def accuracy(values: list[float]) -> float:
        passes = [value >= PASS_MARK for value in values]
        verdicts = zip(passes, cases, strict=True)
        return round(fmean(passed == case.is_right for passed, case in verdicts), 3)

    return {
        "cases": len(cases),
        "overlap": accuracy(overlaps),
        "meaning": accuracy([score.value or 0.0 for score in scores]),
        "cpu_ms": round(1000 * seconds / len(cases), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--model", default=_DEFAULT_MODEL)
    parser.add_argument("--development", action="store_true", help="use the development cases")
    parser.add_argument("--only", default="", help="measure the kinds whose names begin so")
    options = parser.parse_args()

    summaries = options.data / "defacto" / ("train.jsonl" if options.development else "val.jsonl")
    cases_by_kind = defaultdict(list)
    for case in (
        *_written_cases("development" if options.development else "check"),
        *_defacto_cases(summaries),
        *_json_cases(options.data),
        *_call_cases(options.data),
        *_handover_cases(options.data),
    ):
        if case.kind.startswith(options.only):
            cases_by_kind[case.kind].append(case)

    entailment = EntailmentModel(options.model)
    entailment([("The model loads before anything is timed.", "The model loads.")])
    metrics = {}
    for kind, cases in sorted(cases_by_kind.items()):
        metrics[kind] = _measure(cases, entailment)
        print(kind, metrics[kind], flush=True)
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()
