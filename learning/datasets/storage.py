"""Datasets as JSON Lines, in which each conversation is written once."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from learning.datasets.coverage import CoverageLedger
from learning.datasets.dataset import Counts, Dataset
from learning.datasets.interning import SharedParts
from learning.types import Conversation, Prompt, RequestSettings, SftExample, Task
from learning.types.prompt import NO_SETTINGS

_RECORDS: dict[str, TypeAdapter[Any]] = {
    "tasks": TypeAdapter(Task),
    "demonstrations": TypeAdapter(SftExample),
    "teacher_replies": TypeAdapter(SftExample),
}
_ACCOUNTS = TypeAdapter(tuple[Counts, CoverageLedger])


def write_datasets(file: Path, datasets: Sequence[Dataset]) -> None:
    """The file appears whole or not at all."""
    unfinished = file.with_suffix(".partial")
    with unfinished.open("w", encoding="utf-8") as lines:
        for dataset in datasets:
            lines.writelines(json.dumps(row) + "\n" for row in _rows(dataset))
    unfinished.replace(file)


def _rows(dataset: Dataset) -> Iterator[tuple[Any, ...]]:
    """Later rows name a conversation, tools or settings by the order in which they came."""
    yield "dataset", _ACCOUNTS.dump_python((dataset.counts, dataset.ledger), mode="json")
    numbers: dict[int, int] = {id(NO_SETTINGS): 0}
    for kind, codec in _RECORDS.items():
        for record in getattr(dataset, kind):
            prompt: Prompt = record.prompt
            if id(prompt.tools) not in numbers:
                numbers[id(prompt.tools)] = len(numbers)
                yield "tools", prompt.tools
            if id(prompt.settings) not in numbers:
                numbers[id(prompt.settings)] = len(numbers)
                yield "settings", prompt.settings.as_request()
            if id(prompt.conversation) not in numbers:
                numbers[id(prompt.conversation)] = len(numbers)
                yield "conversation", prompt.conversation.messages, numbers[id(prompt.tools)]
            pointer = numbers[id(prompt.conversation)], prompt.turn, numbers[id(prompt.settings)]
            yield (
                kind,
                codec.dump_python(record, exclude={"prompt"}, exclude_defaults=True),
                pointer,
            )


def read_datasets(file: Path) -> list[Dataset]:
    datasets: list[Dataset] = []
    numbered: list[Any] = []
    shared = SharedParts()
    with file.open(encoding="utf-8") as lines:
        for line in lines:
            match json.loads(line):
                case ["dataset", accounts]:
                    counts, ledger = _ACCOUNTS.validate_python(accounts)
                    datasets.append(Dataset(counts=counts, ledger=ledger))
                    numbered = [NO_SETTINGS]
                case ["tools", tools]:
                    numbered.append(tools)
                case ["settings", settings]:
                    numbered.append(RequestSettings.model_validate(settings))
                case ["conversation", messages, tools]:
                    numbered.append(Conversation(shared.messages(messages), numbered[tools]))
                case [kind, fields, [conversation, turn, settings]]:
                    prompt = Prompt(numbered[conversation], turn, numbered[settings])
                    record = _RECORDS[kind].validate_python(fields | {"prompt": prompt})
                    getattr(datasets[-1], kind).append(record)
    return datasets
