"""Chooses the tasks and examples that a run validates on."""

from collections import defaultdict
from collections.abc import Sequence

from learning.training.prompt_filter import PromptFilter, TaskOrExample
from learning.types import SftExample, Task

_MAX_EXAMPLES = 128
_ENOUGH_REFERENCES = 50
_ENOUGH_TO_SPARE_THE_JUDGE = 30
_MAX_COMPARED = 64
# More are measured than are wanted, in case some do not fit.
_MEASURED_FOR_EACH_WANTED = 4
# With this limit, a few long conversations are not the whole of validation.
_TURNS_OF_A_CONVERSATION = 8


def choose_validation_set(
    *,
    tasks: Sequence[Task],
    examples: Sequence[SftExample],
    prompt_filter: PromptFilter,
    size: int,
    replies_are_short: bool,
    is_ranked: bool,
) -> tuple[list[Task], list[SftExample]]:
    """Return up to `size` tasks for GRPO, and up to as many examples for the warm start.

    `is_ranked` says that a rank term gives the reward. The tasks then either all have a right
    answer, or are few enough for the judge to compare each reply with the starting policy's.
    """
    measured = _MEASURED_FOR_EACH_WANTED * size
    tasks = _for_ranking(tasks) if is_ranked else _references_first(tasks, replies_are_short)
    tasks = _some_of_each_conversation(tasks)[:measured]
    examples = _some_of_each_conversation(examples)[:measured]

    prompts = [task.prompt for task in tasks]
    prompts += [example.prompt for example in examples]
    prompt_filter.measure(prompts)
    fitting_tasks = prompt_filter.keep_fitting(tasks)
    fitting_examples = prompt_filter.keep_fitting(examples)

    max_examples = min(size, _MAX_EXAMPLES)
    if is_ranked and not all_have_right_answers(fitting_tasks):
        fitting_tasks = fitting_tasks[:_MAX_COMPARED]
    return fitting_tasks[:size], fitting_examples[:max_examples]


def all_have_right_answers(tasks: Sequence[Task]) -> bool:
    """Say whether references alone can score the replies to these tasks."""
    return all(task.reference.has_right_answer for task in tasks)


def _for_ranking(tasks: Sequence[Task]) -> list[Task]:
    with_reference = [task for task in tasks if task.reference.has_right_answer]
    if len(with_reference) >= _ENOUGH_TO_SPARE_THE_JUDGE:
        return with_reference
    return list(tasks)


def _references_first(tasks: Sequence[Task], replies_are_short: bool) -> list[Task]:
    """Put the tasks with a reference first. With enough, the others stay only if they are cheap."""
    with_reference = []
    others = []
    for task in tasks:
        if task.reference.has_right_answer:
            with_reference.append(task)
        else:
            others.append(task)

    if len(with_reference) >= _ENOUGH_REFERENCES:
        others = [task for task in others if replies_are_short and not task.prompt.tools]
    return with_reference + others


def _some_of_each_conversation(items: Sequence[TaskOrExample]) -> list[TaskOrExample]:
    """Keep a few evenly spaced turns of each conversation, in the order given."""
    conversations = defaultdict[str, list[TaskOrExample]](list)
    for item in items:
        conversations[item.trace_id or item.id].append(item)

    chosen_ids = set()
    for turns in conversations.values():
        for part in range(_TURNS_OF_A_CONVERSATION):
            position = len(turns) * part // _TURNS_OF_A_CONVERSATION
            chosen_ids.add(turns[position].id)

    by_id = {item.id: item for item in items if item.id in chosen_ids}
    return list(by_id.values())
