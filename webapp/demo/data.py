"""Reads a demo's data: train.csv and test.csv (`text,label`), and prompt.txt."""

import codecs
import csv
import io
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from learning.errors import UserError
from learning.types.json_values import parse_if_json

SAMPLE = Path(__file__).parent / "sample"
_SEPARATORS = ",;\t|"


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
    prompt = _read_text(folder / "prompt.txt").replace("\r\n", "\n").strip()
    if not prompt:
        raise UserError(f"{folder / 'prompt.txt'} is empty: write the system prompt in it.")
    return DemoData(
        description, prompt, read_items(folder / "train.csv"), read_items(folder / "test.csv")
    )


def read_items(path: Path) -> list[LabelledText]:
    text = _read_text(path)
    for separator in _SEPARATORS:
        rows = csv.reader(
            io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
        )
        try:
            # Anything above the header is a title.
            names = ([cell.strip().casefold() for cell in row] for row in rows)
            header = next((row for row in names if {"text", "label"} <= set(row)), None)
            if header:
                numbered = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
                return _items(path, header, numbered)
        except csv.Error as error:
            raise UserError(f"{path}, line {rows.line_num}: {error}.") from error
    raise UserError(f"{path} needs a header row with the columns text and label.")


def _items(path: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> list[LabelledText]:
    items = []
    for line, row in rows:
        if not any(row) or [cell.casefold() for cell in row] == header:
            continue
        if any(row[len(header) :]):
            raise UserError(f"{path}, line {line}: too many columns. Put the text in quotes.")
        cells = dict(zip(header, row, strict=False))
        if not (cells.get("text") and cells.get("label")):
            raise UserError(f"{path}, line {line}: a row needs both a text and a label.")
        items.append(LabelledText(cells["text"], cells["label"]))
    if not items:
        raise UserError(f"{path} has no rows below its header.")
    # A label typed in another letter case is the same label. In JSON, the case is part of a value.
    plain = [item.label for item in items if isinstance(parse_if_json(item.label), str)]
    spellings = reversed(Counter(plain).most_common())
    usual = {label.casefold(): label for label, _ in spellings}
    return [LabelledText(item.text, usual.get(item.label.casefold(), item.label)) for item in items]


def _read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(
            f"Cannot read {path} ({error.strerror}): the folder needs train.csv, test.csv and "
            "prompt.txt."
        ) from error
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\x00" not in text:
            return text
    raise UserError(f"{path} is not plain text: save it as UTF-8.")
