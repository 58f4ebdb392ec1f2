"""How often the parting from a passing conversation is a failure's first wrong write.

The rule sees tau-airline's messages, verdicts and task ids. Only the measure reads the expected
actions. The rule was chosen on tasks 0 to 24, so tasks 25 to 49 are its test.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.options import BANK_TRIAGE
from learning.datasets.first_difference import LabelledAttempt, closest_pass
from learning.datasets.labels import Label, interpret
from learning.rewards.meaning import same_call
from learning.types import Conversation
from learning.types.tool_calls import ToolCall

_FIRST_TEST_TASK = 25
# The tools that change the benchmark's database, which is what its reward checks.
_WRITES = ("book_", "cancel_", "update_", "send_")

Rule = Callable[[LabelledAttempt, Sequence[LabelledAttempt]], int | None]


def _attempt(record: dict[str, Any]) -> LabelledAttempt:
    conversation = Conversation(record["traj"])
    verdict = Label(id=0, good=bool(record["reward"]))
    return LabelledAttempt(conversation, interpret(conversation, [verdict]))


def _first_wrong_write(record: dict[str, Any]) -> int | None:
    expected = [ToolCall(own["name"], own["kwargs"]) for own in record["info"]["task"]["actions"]]
    for turn, call in _attempt(record).actions:
        if call in expected:
            expected.remove(call)
        elif call.name.startswith(_WRITES):
            return turn
    return None


def _parting(failure: LabelledAttempt, passes: Sequence[LabelledAttempt]) -> int | None:
    match = closest_pass(failure, passes)
    return match.first_difference.turn if match and match.first_difference else None


def _first_call_of_no_pass(
    failure: LabelledAttempt, passes: Sequence[LabelledAttempt]
) -> int | None:
    """The baseline that does not tell look-ups from writes."""
    known = [action.call for passing in passes for action in passing.actions]
    for turn, call in failure.actions if passes else ():
        if not any(same_call(call, other) for other in known):
            return turn
    return None


def _last_turn(failure: LabelledAttempt, passes: Sequence[LabelledAttempt]) -> int | None:
    return failure.conversation.turns[-1] if passes else None


def _measure(records: Sequence[dict[str, Any]], rule: Rule) -> dict[str, int]:
    passes = defaultdict[int, list[LabelledAttempt]](list)
    for record in records:
        if record["reward"]:
            passes[record["task_id"]].append(_attempt(record))
    counts = Counter[str]()
    for record in records:
        if record["reward"]:
            continue
        proposed = rule(_attempt(record), passes[record["task_id"]])
        wrong_write = _first_wrong_write(record)
        counts["failures"] += 1
        counts["with_a_pass"] += bool(passes[record["task_id"]])
        counts["proposed"] += proposed is not None
        counts["proposed_with_a_wrong_write"] += None not in (proposed, wrong_write)
        counts["right"] += proposed is not None and proposed == wrong_write
    return dict(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=BANK_TRIAGE.with_name("tau-airline"))
    records = json.loads((parser.parse_args().data / "gpt-4o-airline.json").read_text())
    halves = {
        "development": [record for record in records if record["task_id"] < _FIRST_TEST_TASK],
        "test": [record for record in records if record["task_id"] >= _FIRST_TEST_TASK],
    }
    rules: dict[str, Rule] = {
        "parting": _parting,
        "first_call_of_no_pass": _first_call_of_no_pass,
        "last_turn": _last_turn,
    }
    results = {
        half: {name: _measure(own, rule) for name, rule in rules.items()}
        for half, own in halves.items()
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
