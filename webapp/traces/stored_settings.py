"""How a trace's row holds its request settings, and those of its calls.

An agent sends the same schema with each of its calls, so each distinct value is stored once. This
is part of the stored format:

    {
        "formats": [{"type": "json_schema", ...}],
        "settings": [{"temperature": 0.2, "response_format": 0}],
        "calls": {"1": 0, "3": 0},
        "records": {}
    }

`response_format` is a position in `formats`. `calls` and `records` go from a turn to a position in
`settings`.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from learning.types import RequestSettings
from learning.types.json_values import dump_json


@dataclass
class StoredSettings:
    """The request settings in a trace's row, unpacked."""

    calls: dict[int, RequestSettings] = field(default_factory=dict)
    """The settings of each call that had any, by the turn that it wrote."""
    records: dict[int, RequestSettings] = field(default_factory=dict)
    """The settings of the whole trace, as `TraceRecord.request_settings_history` has them."""

    @classmethod
    def unpack(cls, packed: dict[str, Any] | None) -> Self:
        """Read the column's value. Equal settings become the same object."""
        if packed is None:
            return cls()
        distinct = [
            RequestSettings.of(_with_format(fields, packed["formats"]))
            for fields in packed["settings"]
        ]
        return cls(
            calls={int(turn): distinct[index] for turn, index in packed["calls"].items()},
            records={int(turn): distinct[index] for turn, index in packed["records"].items()},
        )

    def pack(self) -> dict[str, Any] | None:
        """Return the column's value."""
        if not (self.calls or self.records):
            return None
        formats = _DistinctValues()
        distinct = _DistinctValues()
        # A conversation is packed again for each new call, and its older calls share objects.
        index_by_identity: dict[int, int] = {}

        def index_of(settings: RequestSettings) -> int:
            if id(settings) not in index_by_identity:
                fields = {
                    name: value for name, value in vars(settings).items() if value is not None
                }
                if "response_format" in fields:
                    fields["response_format"] = formats.index_of(fields["response_format"])
                index_by_identity[id(settings)] = distinct.index_of(fields)
            return index_by_identity[id(settings)]

        calls = {str(turn): index_of(self.calls[turn]) for turn in sorted(self.calls)}
        records = {str(turn): index_of(self.records[turn]) for turn in sorted(self.records)}
        return {
            "formats": formats.values,
            "settings": distinct.values,
            "calls": calls,
            "records": records,
        }

    def by_turn(self, turns: Iterable[int], call_turns: list[int]) -> dict[int, RequestSettings]:
        """Return the settings of each of `turns` that has any.

        `call_turns` lists, in order, the turns that have a call, with settings or without.
        """
        record_ends = sorted(self.records)
        settings_by_turn = {}
        for turn in turns:
            if turn in self.calls:
                settings_by_turn[turn] = self.calls[turn]
            elif record_ends:
                # This is the first record that held the turn, or else the last record.
                position = min(bisect_left(record_ends, turn), len(record_ends) - 1)
                settings_by_turn[turn] = self.records[record_ends[position]]
            else:
                # This finds the turn's own call if it has one, which then was sent with none.
                position = bisect_left(call_turns, turn)
                if position < len(call_turns) and call_turns[position] in self.calls:
                    settings_by_turn[turn] = self.calls[call_turns[position]]
        return settings_by_turn


def with_call_settings(
    packed: dict[str, Any] | None, turn: int, settings: RequestSettings | None
) -> dict[str, Any] | None:
    """Return the column's value with the settings of one more call, which is the latest."""
    if settings is None:
        return packed
    if packed and packed["calls"]:
        # A call usually has the settings of an earlier one, and then nothing need be unpacked.
        fields = {name: value for name, value in vars(settings).items() if value is not None}
        for index, known in enumerate(packed["settings"]):
            if dump_json(_with_format(known, packed["formats"])) == dump_json(fields):
                return packed | {"calls": packed["calls"] | {str(turn): index}}

    stored = StoredSettings.unpack(packed)
    stored.calls[turn] = settings
    return stored.pack()


def _with_format(fields: dict[str, Any], formats: list[Any]) -> dict[str, Any]:
    """Return packed settings with their `response_format` itself in the place of its position."""
    if "response_format" not in fields:
        return fields
    return fields | {"response_format": formats[fields["response_format"]]}


class _DistinctValues:
    """A list of JSON values without repeats. Values whose keys differ in order are distinct."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._indexes: dict[bytes, int] = {}

    def index_of(self, value: Any) -> int:
        index = self._indexes.setdefault(dump_json(value), len(self.values))
        if index == len(self.values):
            self.values.append(value)
        return index
