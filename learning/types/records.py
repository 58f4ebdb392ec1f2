"""Typed records for JSON that is stored or served, and the erasure of a customer's text in them."""

from collections.abc import Iterator, Set
from enum import Enum
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict

DELETED = "[deleted]"

_T = TypeVar("_T")


class Record(BaseModel):
    """A JSON object with declared fields.

    A key that an earlier release stored, and that no field declares, is kept.
    """

    model_config = ConfigDict(extra="allow", validate_by_name=True, serialize_by_alias=True)

    def as_json(self) -> dict[str, Any]:
        """Return the fields that were given a value, under their stored names."""
        return self.model_dump(mode="json", exclude_unset=True)


class _NotFromCustomer:
    """Marks a field whose text Tracewheel or an admin wrote."""


SystemText = Annotated[str, _NotFromCustomer]
"""Text in a `TraceExcerpt` that holds nothing of the customer's, such as a term's name."""


class TraceExcerpt(Record):
    """A record that copies from one trace.

    All text in it, at any depth, counts as the customer's unless its type is `SystemText`, a
    `Literal` or an enum. So a field that is added without a thought for erasure is erased.
    """

    trace_id: SystemText | None = None


class ExcerptMessage(Record):
    """A chat message inside a `TraceExcerpt`. Its other keys are those of OpenAI's chat API."""

    role: SystemText


def excerpted_trace_ids(value: object) -> Iterator[str]:
    """Yield the id of each trace that a record, or a collection of records, copies from."""
    if isinstance(value, TraceExcerpt) and value.trace_id is not None:
        yield value.trace_id
    elif isinstance(value, BaseModel):
        for _, field_value in value:
            yield from excerpted_trace_ids(field_value)
    elif isinstance(value, dict):
        yield from excerpted_trace_ids(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from excerpted_trace_ids(item)


def without_customer_text(value: _T, trace_ids: Set[str]) -> _T:
    """Return a copy in which the text of those traces' excerpts is replaced by `DELETED`.

    Numbers and positions stay, so that reports still add up.
    """
    erased: _T = _erase(value, trace_ids, is_customers=False)
    return erased


def _erase(value: Any, trace_ids: Set[str], *, is_customers: bool) -> Any:
    if isinstance(value, TraceExcerpt) and value.trace_id in trace_ids:
        is_customers = True

    def erase(part: Any) -> Any:
        return _erase(part, trace_ids, is_customers=is_customers)

    if isinstance(value, BaseModel):
        changes = {
            name: erase(field_value)
            for name, field_value in value
            if name in value.model_fields_set and not _holds_system_text(value, name)
        }
        return value.model_copy(update=changes)
    if isinstance(value, dict):
        return {key: erase(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(erase, value))
    if is_customers and isinstance(value, str) and value:
        return DELETED
    return value


def _holds_system_text(record: BaseModel, name: str) -> bool:
    field = type(record).model_fields.get(name)
    return field is not None and _is_system_type(field.rebuild_annotation())


def _is_system_type(annotation: Any) -> bool:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Literal:
        return True
    if origin is Annotated:
        return _NotFromCustomer in arguments or _is_system_type(arguments[0])
    if origin is None:
        return isinstance(annotation, type) and issubclass(annotation, Enum)
    return all(part is type(None) or _is_system_type(part) for part in arguments)
