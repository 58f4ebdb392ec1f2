"""Splits JSON Lines, arrays and objects into records, holding one record at a time.

No streaming parser goes on after a broken record, takes NaN, and gives each record's own text.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from learning.errors import RecordError
from learning.formats.text import MAX_RECORD, TOO_LARGE
from learning.types.json_values import TOO_DEEP

_CHUNK = 1 << 16
_KEPT_OF_BROKEN = 1 << 16
_HOPELESS_DEPTH = 200_000
_DECODE = json.JSONDecoder().raw_decode
_CONTENT = re.compile(r"[^\s,\ufeff]")
_LINE_END = re.compile(r"\n")
_UNINDENTED_LINE = re.compile(r"\n(?=[^\s}\]\"])")
_LISTING = re.compile(r'\{\s*"(data|items|traces)"\s*:\s*\[')
_NEXT_DOCUMENT = re.compile(r"\n(?=\{)")
_STRUCTURE = re.compile(r'["\[\]{},]')
_IN_STRING = re.compile(r'["\\]')


class _Scanner:
    def __init__(self, head: str, read: Callable[[int], str]) -> None:
        self._text = head
        self._at = 0
        self._read = read

    def records(self) -> Iterator[tuple[Any, str]]:
        in_array = in_listing = False
        while found := self._find(_CONTENT):
            self._at = found.start()
            if found[0] == ("]" if in_array else "["):
                in_array = not in_array
                self._at = found.end()
                if in_listing:
                    # What follows the list in its wrapper holds no record.
                    in_listing = False
                    self._find(_NEXT_DOCUMENT)
                continue
            try:
                yield self._value()
            except RecordError as error:
                if str(error) == TOO_LARGE and (opened := _LISTING.match(self._text, self._at)):
                    in_array = True
                    in_listing = True
                    self._at = opened.end()
                    continue
                text = self._text[self._at : self._at + _KEPT_OF_BROKEN]
                start = self._at
                before = self._text
                ended = self._skip_element() if in_array else self._skip_lines()
                if self._text is before:
                    text = text[: self._at - start]
                if in_array and not ended:
                    yield RecordError(f"{error} Nothing after it in the array can be read."), text
                    return
                yield error, text.rstrip()
        if in_array:
            yield RecordError("The array has no closing bracket: was it cut off?"), ""

    def _value(self) -> tuple[Any, str]:
        while True:
            try:
                value, end = _DECODE(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 12
                place = f"character {error.pos - self._at + 1}"
                if cut and self._grow():
                    continue
                cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                raise RecordError(f"It is not valid JSON: {cause} at {place}.") from error
            except RecursionError as error:
                raise RecordError(TOO_DEEP) from error
            except ValueError as error:
                raise RecordError("It holds a number with too many digits.") from error
            if isinstance(value, dict) or end < len(self._text) - 2 or not self._grow():
                if not isinstance(value, dict | list):
                    raise RecordError("A record must be a JSON object.")
                if end - self._at > MAX_RECORD:
                    raise RecordError(TOO_LARGE)
                text = self._text[self._at : end]
                self._at = end
                return value, text

    def _grow(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD:
            raise RecordError(TOO_LARGE)
        return self._fill(max(_CHUNK, min(held, MAX_RECORD + 1 - held)))

    def _fill(self, size: int) -> bool:
        if more := self._read(size):
            self._text = self._text[self._at :] + more
            self._at = 0
        return bool(more)

    def _find(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past the next match, forgetting what lies before it."""
        while not (found := pattern.search(self._text, self._at)):
            # The last character stays, for a pattern that looks ahead.
            self._at = max(self._at, len(self._text) - 1)
            if not self._fill(_CHUNK):
                self._at = len(self._text)
                return None
        self._at = found.end()
        return found

    def _skip_lines(self) -> bool:
        """One broken document, spread over indented lines, is one error."""
        spread = self._text.startswith(("{\n", "{ \n"), self._at)
        return self._find(_UNINDENTED_LINE if spread else _LINE_END) is not None

    def _skip_element(self) -> bool:
        depth = 0
        while depth < _HOPELESS_DEPTH and (found := self._find(_STRUCTURE)):
            if found[0] == '"':
                while (inner := self._find(_IN_STRING)) and inner[0] != '"':
                    if self._at < len(self._text) or self._fill(_CHUNK):
                        self._at += 1
            elif found[0] in "[{":
                depth += 1
            elif depth == 0:
                self._at -= found[0] == "]"
                return True
            elif found[0] != ",":
                depth -= 1
        return False


def split_json(head: str, read: Callable[[int], str]) -> Iterator[tuple[Any, str]]:
    """Each record, or the RecordError in its place, with its text. `read` continues `head`."""
    return _Scanner(head, read).records()
