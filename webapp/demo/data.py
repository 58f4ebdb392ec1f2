"""Reads a demo's data: train.csv and test.csv (`text,label`), and prompt.txt."""

import io
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from learning.errors import RecordError, UserError
from learning.formats import table
from learning.formats.text import has_stray_bytes, open_text
from learning.types.json_values import parse_if_json

SAMPLE = Path(__file__).parent / "sample"
_COLUMNS = ("text", "label")


@dataclass(frozen=True)
class LabelledText:
    text: str
    label: str

    def is_answered_by(self, reply: str) -> bool:
        """Say whether a reply is the label. In JSON, spacing and the order of keys do not count."""
        return _canonical(reply) == _canonical(self.label)


def _canonical(text: str) -> str:
    value = parse_if_json(text)
    return text if isinstance(value, str) else json.dumps(value, sort_keys=True)


@dataclass(frozen=True)
class DemoData:
    description: str
    prompt: str
    train: list[LabelledText]
    test: list[LabelledText]


def load_data(folder: Path | None) -> DemoData:
    description = str(folder) if folder else "the built-in sample, which is model-written"
    folder = folder or SAMPLE
    prompt = _read_text(folder / "prompt.txt").strip()
    if not prompt:
        raise UserError(f"{folder / 'prompt.txt'} is empty: write the system prompt in it.")
    return DemoData(
        description, prompt, read_items(folder / "train.csv"), read_items(folder / "test.csv")
    )


def read_items(path: Path) -> list[LabelledText]:
    text = _read_text(path)
    header = table.find_header(text, _COLUMNS)
    names = [name.casefold() for name in header.names] if header else []
    if header is None or not set(_COLUMNS) <= set(names):
        raise UserError(f"{path} needs a header row with the columns text and label.")

    items = []
    for line, row in table.rows_below(header, io.StringIO(text).readline):
        if isinstance(row, RecordError):
            cause = str(row)
            raise UserError(f"{path}, line {line}: {cause[0].lower()}{cause[1:]}")
        cells = dict(zip(names, row, strict=False))
        if not (cells.get("text") and cells.get("label")):
            raise UserError(f"{path}, line {line}: a row needs both a text and a label.")
        items.append(LabelledText(cells["text"], cells["label"]))
    if not items:
        raise UserError(f"{path} has no rows below its header.")
    return _in_usual_case(items)


def _in_usual_case(items: list[LabelledText]) -> list[LabelledText]:
    """Give each label its commonest letter case. In JSON, the case is part of a value."""
    plain = [item.label for item in items if isinstance(parse_if_json(item.label), str)]
    spellings = reversed(Counter(plain).most_common())
    usual = {label.casefold(): label for label, _ in spellings}
    return [LabelledText(item.text, usual.get(item.label.casefold(), item.label)) for item in items]


def _read_text(path: Path) -> str:
    not_text = f"{path} is not plain text: save it as UTF-8."
    try:
        with path.open("rb") as stream, open_text(stream) as file:
            text = file.read()
    except (UserError, UnicodeError) as error:
        raise UserError(not_text) from error
    except OSError as error:
        raise UserError(
            f"Cannot read {path} ({error.strerror}): the folder needs train.csv, test.csv and "
            "prompt.txt."
        ) from error
    if "\x00" in text or has_stray_bytes(text):
        raise UserError(not_text)
    return text
