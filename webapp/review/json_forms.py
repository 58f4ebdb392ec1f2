"""Form fields for correcting a reply that is a JSON object."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from learning.errors import UserError
from learning.types import Reply
from learning.types.json_values import as_text
from webapp.projects.models import Project
from webapp.review.tool_forms import (
    MAX_CONTROLS,
    Argument,
    arguments_in_schema,
    count_controls,
    kind_of,
    object_in,
)
from webapp.traces.models import Source, Trace

_CORRECTIONS_SEARCHED = 200
_MAX_SUGGESTED_FIELDS = 30


@dataclass(frozen=True)
class JsonForm:
    """One reply's values, and the fields by which they are edited."""

    turn: int
    recorded: dict[str, Any]
    fields: list[Argument]

    @property
    def rows(self) -> list[tuple[Argument, str]]:
        """Return each field with the text that it starts from."""
        return [(field, self._starting_text(field)) for field in self.fields]

    def read(self, typed: Mapping[str, Any]) -> str:
        """Return the corrected object as JSON, or an empty string if nothing was edited.

        `typed` has each value under `field.NAME`. An emptied field is left out of the object.
        """
        corrected = dict(self.recorded)
        for field, starting_text in self.rows:
            text = _trimmed(typed.get(f"field.{field.name}", starting_text))
            if text == _trimmed(starting_text):
                continue
            if text:
                corrected[field.name] = field.read(text)
            else:
                corrected.pop(field.name, None)
        corrected |= _added_field(typed, corrected)

        correction = json.dumps(corrected, ensure_ascii=False)
        if correction == json.dumps(self.recorded, ensure_ascii=False):
            return ""
        for field in self.fields:
            if field.required and field.name not in corrected:
                raise UserError(f"The reply needs {field.name}.")
        return correction

    def _starting_text(self, field: Argument) -> str:
        if field.name not in self.recorded:
            return ""
        return as_text(self.recorded[field.name])


def json_forms(trace: Trace, turns: Sequence[int]) -> dict[int, JsonForm]:
    """Return a form for each turn that is a JSON object, or whose request has an object's schema.

    With no schema, a form also offers the fields of the project's latest corrections. Replies whose
    forms no longer fit on the page get none, and are corrected as text.
    """
    settings_by_turn = trace.settings_by_turn()
    suggested = None
    forms = {}
    controls = 0
    for turn in turns:
        reply = Reply.of(trace.messages[turn])
        settings = settings_by_turn.get(turn)
        schema = settings.json_schema if settings else None
        fields = arguments_in_schema(schema or {})
        recorded = object_in(reply.content)
        if reply.calls or (recorded is None and not fields):
            continue

        recorded = recorded or {}
        if fields:
            fields = _without_repeated_names([*fields, *_fields_of(recorded)])
        else:
            suggested = _fields_in_corrections(trace.project) if suggested is None else suggested
            fields = _without_repeated_names([*_fields_of(recorded), *suggested])
        controls += count_controls(fields)
        if controls > MAX_CONTROLS:
            break
        forms[turn] = JsonForm(turn, recorded, fields)
    return forms


def _fields_of(values: dict[str, Any]) -> list[Argument]:
    """Return a field for each value. Only text keeps its type, which may be the reply's fault."""
    return [
        Argument(name=name, kind="string" if kind_of(value) == "string" else "")
        for name, value in values.items()
    ]


def _fields_in_corrections(project: Project) -> list[Argument]:
    labels = project.labels.filter(source=Source.REVIEWER).order_by("-pk")
    fields = []
    for correction in labels.values_list("correction", flat=True)[:_CORRECTIONS_SEARCHED]:
        fields += _fields_of(object_in(correction) or {})
    return _without_repeated_names(fields)[:_MAX_SUGGESTED_FIELDS]


def _without_repeated_names(fields: Sequence[Argument]) -> list[Argument]:
    by_name: dict[str, Argument] = {}
    for field in fields:
        by_name.setdefault(field.name, field)
    return list(by_name.values())


def _added_field(typed: Mapping[str, Any], present: dict[str, Any]) -> dict[str, Any]:
    """Return the field that the reviewer has named, if they have."""
    name = _trimmed(typed.get("new_field_name", ""))
    text = _trimmed(typed.get("new_field_value", ""))
    if not name and not text:
        return {}
    if not name or not text:
        raise UserError("A new field needs both a name and a value.")
    if name in present:
        raise UserError(f"The reply already has the field {name}: edit that one.")
    return {name: Argument(name=name, kind="").read(text)}


def _trimmed(text: str) -> str:
    return text.replace("\r\n", "\n").strip()
