import json
import re

import numpy as np
import pytest

from learning.training.value_swaps import ValueSwapper
from tests import extraction, tiny


def varied(examples):
    swapper = ValueSwapper(examples)
    rng = np.random.default_rng(0)
    return [swapper.vary(example, rng) for example in examples]


def test_a_varied_example_is_still_right():
    examples = tiny.examples(extraction.tasks(60))
    new_examples = varied(examples)
    assert sum(new.reply != old.reply for new, old in zip(new_examples, examples, strict=True)) > 30

    for number, example in enumerate(new_examples):
        action, wording = extraction.WORDINGS[number % len(extraction.WORDINGS)]
        values = json.loads(example.reply.content)
        assert values.pop("action") == action
        assert list(values) == sorted(re.findall(r"\{(\w+)\}", wording), key=list(values).index)
        assert example.prompt.query == wording.format(**values)


@pytest.mark.parametrize(
    "shape",
    [
        lambda action, values: values | {"summary": f"To {action}: {sorted(values.values())}"},
        lambda action, values: {"first": [*values.values()], "again": [*values.values()]},
        lambda action, values: action,
    ],
    ids=["free text", "values that are used twice", "no JSON object"],
)
def test_an_example_is_kept_where_a_swap_could_make_it_wrong(shape):
    examples = tiny.examples(extraction.tasks(40, shape))
    assert varied(examples) == examples
