"""Splits JSON Lines, arrays and objects into records, holding one record at a time.

No streaming parser goes on after a broken record, takes NaN, and gives each record's own text.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from learning.errors import RecordError
from learning.formats.text import MAX_RECORD, TOO_LARGE
from learning.types.json_size import (
    MAX_OTLP_VALUES,
    MAX_RECORD_VALUES,
    start_of_excess,
    too_many_values,
)
from learning.types.json_values import TOO_DEEP, TooManyValues

_CHUNK = 1 << 16
_MAX_KEPT_OF_BROKEN = 1 << 16
_MAX_SKIPPED_DEPTH = 200_000
# An error this near the buffer's end may be no more than a token that the buffer cuts in two.
_LONGEST_TOKEN = 12
# A number this near the buffer's end may go on, as "1e-" does.
_LONGEST_NUMBER_TAIL = 2

_decode = json.JSONDecoder().raw_decode
_CONTENT = re.compile(r"[^\s,\ufeff]")
_LINE_END = re.compile(r"\n")
_UNINDENTED_LINE = re.compile(r"\n(?=[^\s}\]\"])")
_LISTING_START = re.compile(r'\{\s*"(data|items|traces)"\s*:\s*\[')
_NEXT_DOCUMENT = re.compile(r"\n(?=\{)")
_STRUCTURE = re.compile(r'["\[\]{},]')
_QUOTE_OR_BACKSLASH = re.compile(r'["\\]')
_OTLP_START = re.compile(r'\{\s*"resource_?(spans|logs)"', re.IGNORECASE)
_EXPORT_START = re.compile(r'\{"id": "(?:[^"\\]++|\\.)*+", "timestamp": "[^"]++", "messages": \[')
# Values that leave the depth as it is: scalars, strings, and containers that hold only those.
_FLAT = r'[^"\[\]{}]++|"(?:[^"\\]++|\\.)*"'
_SHALLOW_VALUES = re.compile(rf"(?:{_FLAT}|[\[{{](?:{_FLAT})*[\]}}])*")


def split_json(
    head: str, read: Callable[[int], str], *, is_file: bool = False
) -> Iterator[tuple[Any, str]]:
    """Yield each record, or a RecordError in its place, together with its text.

    `head` is the start of the text, and `read(size)` returns what follows. In a file, a trace
    from our own export may have any number of values, since what was once stored must import.
    """
    return _Scanner(head, read, is_file).records()


class _Scanner:
    """Walks through a text, of which it buffers little more than the present record."""

    def __init__(self, head: str, read: Callable[[int], str], is_file: bool) -> None:
        self._is_file = is_file
        self._buffer = head
        self._position = 0
        self._read = read
        self._put_back = ""

    def records(self) -> Iterator[tuple[Any, str]]:
        """Yield the records at the top level, and those directly inside a top-level array."""
        in_array = False
        # A listing, such as {"data": [...]}, is split like an array if it is too large to hold.
        in_listing = False
        while content := self._advance_past(_CONTENT):
            bracket = "]" if in_array else "["
            if content[0] == bracket:
                in_array = not in_array
                if in_listing:
                    # What follows the list in its wrapper holds no record.
                    in_listing = False
                    self._advance_past(_NEXT_DOCUMENT)
                continue

            self._position = content.start()
            try:
                yield self._read_record()
            except RecordError as error:
                is_too_large = str(error) == TOO_LARGE or isinstance(error, TooManyValues)
                if is_too_large and self._enter_listing():
                    in_array = True
                    in_listing = True
                    continue
                text, found_its_end = self._skip_broken_record(in_array)
                if in_array and not found_its_end:
                    yield RecordError(f"{error} Nothing after it in the array can be read."), text
                    return
                yield error, text.rstrip()

        if in_array:
            yield RecordError("The array has no closing bracket: was it cut off?"), ""

    def _read_record(self) -> tuple[Any, str]:
        """Parse the record at the position, and move past it."""
        value, end = self._decode_value()
        if not isinstance(value, dict | list):
            raise RecordError("A record must be a JSON object.")
        if end - self._position > MAX_RECORD:
            raise RecordError(TOO_LARGE)
        text = self._buffer[self._position : end]
        self._position = end
        return value, text

    def _decode_value(self) -> tuple[Any, int]:
        """Return the value at the position and where it ends, buffering more until it is whole."""
        while True:
            try:
                value, end = _decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                character = error.pos - self._position + 1
                is_near_end = error.pos > len(self._buffer) - _LONGEST_TOKEN
                may_be_cut_off = is_near_end or error.msg.startswith("Unterminated")
                if may_be_cut_off and self._grow():
                    continue
                cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                raise RecordError(
                    f"It is not valid JSON: {cause} at character {character}."
                ) from error
            except RecursionError as error:
                raise RecordError(TOO_DEEP) from error
            except ValueError as error:
                raise RecordError("It holds a number with too many digits.") from error

            if isinstance(value, dict):
                return value, end
            may_go_on = end >= len(self._buffer) - _LONGEST_NUMBER_TAIL
            if not (may_go_on and self._grow()):
                return value, end

    def _grow(self) -> bool:
        """Double what is buffered of the present record. Return False at the end of the text."""
        buffered = len(self._buffer) - self._position
        if buffered > MAX_RECORD:
            raise RecordError(TOO_LARGE)
        size = min(buffered, MAX_RECORD + 1 - buffered)
        if not self._fill(max(_CHUNK, size)):
            return False

        if self._is_file and _EXPORT_START.match(self._buffer):
            return True

        # The buffer ends before it holds too many values, so that the parser never meets more.
        limit = MAX_OTLP_VALUES if _OTLP_START.match(self._buffer) else MAX_RECORD_VALUES
        excess = start_of_excess(self._buffer, limit)
        if excess is not None:
            self._put_back = self._buffer[excess:] + self._put_back
            self._buffer = self._buffer[:excess]
            if excess <= buffered:
                raise TooManyValues(too_many_values(limit))
        return True

    def _fill(self, size: int) -> bool:
        """Buffer more, and forget what is before the position. Return False at the text's end."""
        more = self._put_back[:size] or self._read(size)
        self._put_back = self._put_back[size:]
        if not more:
            return False
        self._buffer = self._buffer[self._position :] + more
        self._position = 0
        return True

    def _advance_past(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past the next match, or to the end of the text if there is none."""
        while True:
            if match := pattern.search(self._buffer, self._position):
                self._position = match.end()
                return match
            # The last character stays, for a pattern that looks ahead.
            self._position = max(self._position, len(self._buffer) - 1)
            if not self._fill(_CHUNK):
                self._position = len(self._buffer)
                return None

    def _enter_listing(self) -> bool:
        """Move into the list of the listing that begins at the position, if one does."""
        opening = _LISTING_START.match(self._buffer, self._position)
        if opening is None:
            return False
        self._position = opening.end()
        return True

    def _skip_broken_record(self, in_array: bool) -> tuple[str, bool]:
        """Move past a record. Return the start of its text, and whether its end was found."""
        buffer = self._buffer
        start = self._position
        text = buffer[start : start + _MAX_KEPT_OF_BROKEN]
        found_its_end = self._skip_element() if in_array else self._skip_lines()
        # Positions can be compared only while the buffer has not been refilled.
        if self._buffer is buffer:
            text = text[: self._position - start]
        return text, found_its_end

    def _skip_lines(self) -> bool:
        """Skip a line, or all the lines of an indented document, so that it is one error."""
        is_indented = self._buffer.startswith(("{\n", "{ \n"), self._position)
        end = _UNINDENTED_LINE if is_indented else _LINE_END
        return self._advance_past(end) is not None

    def _skip_element(self) -> bool:
        """Skip an element of an array, by counting its brackets."""
        depth = 0
        while depth < _MAX_SKIPPED_DEPTH:
            if depth:
                self._skip_shallow_values()
            match = self._advance_past(_STRUCTURE)
            if match is None:
                break
            character = match[0]
            if character == '"':
                self._skip_string()
            elif character in "[{":
                depth += 1
            elif depth == 0:
                if character == "]":
                    # The array's own bracket is left for `records` to find.
                    self._position -= 1
                return True
            elif character != ",":
                depth -= 1
        return False

    def _skip_shallow_values(self) -> None:
        """Skip many values in one match, which is far faster than counting their brackets."""
        if match := _SHALLOW_VALUES.match(self._buffer, self._position, self._position + _CHUNK):
            self._position = match.end()

    def _skip_string(self) -> None:
        """Move past the quote that closes the present string."""
        while match := self._advance_past(_QUOTE_OR_BACKSLASH):
            if match[0] == '"':
                return
            # The character after a backslash is escaped.
            if self._position < len(self._buffer) or self._fill(_CHUNK):
                self._position += 1
