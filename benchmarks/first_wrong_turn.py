"""Measures how often a failure's first difference from a pass is its first wrong write.

The rule sees tau-airline's messages, verdicts and task ids. Only the measure reads the expected
actions. The rule was chosen on tasks 0 to 24, so tasks 25 to 49 are its test.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.options import TAU_AIRLINE, read_airline_records
from learning.datasets.first_difference import LabelledAttempt, closest_pass
from learning.datasets.labels import Label, interpret
from learning.rewards.meaning import same_call
from learning.types import Conversation
from learning.types.tool_calls import ToolCall

_FIRST_TEST_TASK = 25
# The tools that change the benchmark's database, which is what its reward checks.
_WRITE_PREFIXES = ("book_", "cancel_", "update_", "send_")

# Given a failure and the passes of its task, a rule proposes the first wrong turn, or none.
Rule = Callable[[LabelledAttempt, Sequence[LabelledAttempt]], int | None]


def _attempt(record: dict[str, Any]) -> LabelledAttempt:
    conversation = Conversation(record["traj"])
    verdict = Label(id=0, good=bool(record["reward"]))
    return LabelledAttempt(conversation, interpret(conversation, [verdict]))


def _first_wrong_write(record: dict[str, Any]) -> int | None:
    """Return the turn of the first write that the task's expected actions lack."""
    actions = record["info"]["task"]["actions"]
    expected = [ToolCall(action["name"], action["kwargs"]) for action in actions]
    for turn, call in _attempt(record).actions:
        if call in expected:
            expected.remove(call)
        elif call.name.startswith(_WRITE_PREFIXES):
            return turn
    return None


def _first_difference(failure: LabelledAttempt, passes: Sequence[LabelledAttempt]) -> int | None:
    """Propose the turn that Tracewheel does: the first difference from the closest pass."""
    match = closest_pass(failure, passes)
    if match and match.first_difference:
        return match.first_difference.turn
    return None


def _first_call_of_no_pass(
    failure: LabelledAttempt, passes: Sequence[LabelledAttempt]
) -> int | None:
    """Propose the first call that no pass made. This baseline treats look-ups like writes."""
    if not passes:
        return None

    passing_calls = [action.call for attempt in passes for action in attempt.actions]
    for turn, call in failure.actions:
        if not any(same_call(call, other) for other in passing_calls):
            return turn
    return None


def _last_turn(failure: LabelledAttempt, passes: Sequence[LabelledAttempt]) -> int | None:
    """Propose the last turn, as a second baseline."""
    if not passes:
        return None
    return failure.conversation.turns[-1]


def _measure(records: Sequence[dict[str, Any]], rule: Rule) -> dict[str, int]:
    """Count the failures, those for which the rule proposes a turn, and those it gets right."""
    passes_by_task = defaultdict[int, list[LabelledAttempt]](list)
    failures = []
    for record in records:
        if record["reward"]:
            passes_by_task[record["task_id"]].append(_attempt(record))
        else:
            failures.append(record)

    counts = {
        "failures": len(failures),
        "with_a_pass": 0,
        "proposed": 0,
        "proposed_with_a_wrong_write": 0,
        "right": 0,
    }
    for failure in failures:
        passes = passes_by_task[failure["task_id"]]
        if passes:
            counts["with_a_pass"] += 1

        proposed_turn = rule(_attempt(failure), passes)
        if proposed_turn is None:
            continue
        counts["proposed"] += 1

        wrong_turn = _first_wrong_write(failure)
        if wrong_turn is not None:
            counts["proposed_with_a_wrong_write"] += 1
        if proposed_turn == wrong_turn:
            counts["right"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=TAU_AIRLINE)
    options = parser.parse_args()

    records = read_airline_records(options.data)
    splits = {
        "development": [record for record in records if record["task_id"] < _FIRST_TEST_TASK],
        "test": [record for record in records if record["task_id"] >= _FIRST_TEST_TASK],
    }
    rules: dict[str, Rule] = {
        "first_difference": _first_difference,
        "first_call_of_no_pass": _first_call_of_no_pass,
        "last_turn": _last_turn,
    }

    results = {}
    for split, split_records in splits.items():
        results[split] = {name: _measure(split_records, rule) for name, rule in rules.items()}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
