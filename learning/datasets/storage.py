"""Writes and reads datasets as JSON Lines, in which each conversation is written once.

Each line is a list that starts with its kind:

    ["dataset", [COUNTS, LEDGER]]                     starts a dataset
    ["tools", TOOLS]                                  is numbered
    ["settings", SETTINGS]                            is numbered
    ["conversation", MESSAGES, TOOLS_NUMBER]          is numbered
    [LIST, FIELDS, [CONVERSATION_NUMBER, TURN, SETTINGS_NUMBER]]

LIST is one of a dataset's lists, such as "tasks". Within a dataset, the numbered lines count from 1
in the order in which they come. Number 0 stands for no settings.
"""

import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

from pydantic import TypeAdapter

from learning.datasets.coverage import CoverageLedger
from learning.datasets.dataset import Counts, Dataset
from learning.datasets.interning import Interner
from learning.types import Conversation, Prompt, RequestSettings, SftExample, Task
from learning.types.prompt import NO_SETTINGS

_LIST_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    "tasks": TypeAdapter(Task),
    "demonstrations": TypeAdapter(SftExample),
    "teacher_replies": TypeAdapter(SftExample),
}
_HEADER_ADAPTER = TypeAdapter(tuple[Counts, CoverageLedger])


def write_datasets(stream: IO[bytes], datasets: Sequence[Dataset]) -> None:
    for dataset in datasets:
        for row in _rows(dataset):
            stream.write(json.dumps(row).encode() + b"\n")


def _rows(dataset: Dataset) -> Iterator[tuple[Any, ...]]:
    header = (dataset.counts, dataset.ledger)
    yield "dataset", _HEADER_ADAPTER.dump_python(header, mode="json")

    # The number of each object that has been written, by its identity.
    numbers = {id(NO_SETTINGS): 0}
    for list_name, adapter in _LIST_ADAPTERS.items():
        for record in getattr(dataset, list_name):
            prompt: Prompt = record.prompt
            yield from _unwritten_parts(prompt, numbers)

            fields = adapter.dump_python(record, exclude={"prompt"}, exclude_defaults=True)
            conversation_number = numbers[id(prompt.conversation)]
            settings_number = numbers[id(prompt.settings)]
            yield list_name, fields, (conversation_number, prompt.turn, settings_number)


def _unwritten_parts(prompt: Prompt, numbers: dict[int, int]) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each part of a prompt that has no number yet, and give it the next."""
    tools_id = id(prompt.tools)
    if tools_id not in numbers:
        numbers[tools_id] = len(numbers)
        yield "tools", prompt.tools

    settings_id = id(prompt.settings)
    if settings_id not in numbers:
        numbers[settings_id] = len(numbers)
        yield "settings", prompt.settings.as_request()

    conversation_id = id(prompt.conversation)
    if conversation_id not in numbers:
        numbers[conversation_id] = len(numbers)
        yield "conversation", prompt.conversation.messages, numbers[tools_id]


def read_datasets(lines: IO[bytes]) -> list[Dataset]:
    """Read the datasets that `write_datasets` wrote."""
    datasets: list[Dataset] = []
    numbered: list[Any] = []
    interner = Interner()
    for line in lines:
        match json.loads(line):
            case ["dataset", header]:
                counts, ledger = _HEADER_ADAPTER.validate_python(header)
                datasets.append(Dataset(counts=counts, ledger=ledger))
                numbered = [NO_SETTINGS]
            case ["tools", tools]:
                numbered.append(tools)
            case ["settings", settings]:
                numbered.append(RequestSettings.model_validate(settings))
            case ["conversation", messages, tools_number]:
                conversation = Conversation(interner.messages(messages), numbered[tools_number])
                numbered.append(conversation)
            case [list_name, fields, [conversation_number, turn, settings_number]]:
                conversation = numbered[conversation_number]
                fields["prompt"] = Prompt(conversation, turn, numbered[settings_number])
                record = _LIST_ADAPTERS[list_name].validate_python(fields)
                getattr(datasets[-1], list_name).append(record)
    return datasets
