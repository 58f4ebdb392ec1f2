"""A simulated judge, which knows a dataset's labels and is wrong a fifth of the time.

It is no language model. It shows whether training learns from a noisy judge, and says nothing of
how good any real one is.
"""

import json
import random
from collections.abc import Sequence
from typing import Any

from learning.types import digest
from learning.types.json_values import parse_if_json
from webapp.demo.data import LabelledText

MODEL_NAME = "simulated-judge"
RANDOM_SHARE = 0.2
_MOST_POINTS = 100


def field_f1(reply: str, label: str) -> float:
    """Return the F1 of a reply's fields against a JSON object's. Any other label must be equal."""
    expected = parse_if_json(label.strip())
    given = parse_if_json(reply.strip())
    if given == expected:
        return 1.0
    if not isinstance(expected, dict) or not isinstance(given, dict):
        return 0.0

    right = sum(name in expected and expected[name] == value for name, value in given.items())
    return 2 * right / (len(given) + len(expected))


class SimulatedJudge:
    """Answers the chat requests of a `rank` term, and counts them."""

    def __init__(self, items: Sequence[LabelledText]) -> None:
        self._labels = {item.text: item.label for item in items}
        self.calls = 0

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return the chat response that gives each of the request's replies its points."""
        self.calls += 1
        case = json.loads(request["messages"][-1]["content"])
        if "replies" not in case:
            # The product also asks its judge to name problems. That call counts like any other.
            message = {"role": "assistant", "refusal": "The simulated judge only ranks replies."}
            return {"model": MODEL_NAME, "choices": [{"message": message}]}

        label = self._labels[case["conversation"][-1]["content"]]
        # As with a real judge at temperature 0, asking again does not mend a wrong score.
        rng = random.Random(digest(request["messages"]))

        ranking: dict[str, str | int] = {"reason": "The simulated judge compared with the label."}
        for name, reply in case["replies"].items():
            if rng.random() < RANDOM_SHARE:
                ranking[name] = rng.randint(0, _MOST_POINTS)
            else:
                ranking[name] = round(_MOST_POINTS * field_f1(reply, label))

        message = {"role": "assistant", "content": json.dumps(ranking)}
        return {"model": MODEL_NAME, "choices": [{"message": message}]}
