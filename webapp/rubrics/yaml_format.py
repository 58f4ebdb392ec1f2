"""Writes and reads a rubric as YAML, to keep in a repository and to compare."""

import difflib
import re
from typing import Any

import yaml

from learning.errors import RecordError, UserError
from learning.formats.validation import read_as
from learning.rewards.terms import Rubric
from learning.types.json_values import MAX_DEPTH, TOO_DEEP

_MOST_MEGABYTES = 1
MAX_FILE_BYTES = _MOST_MEGABYTES * 2**20
_MAX_VALUES = 50_000
_LONGEST_INTEGER = 1000
_INTEGER_TAG = "tag:yaml.org,2002:int"
_BOOLEAN_TAG = "tag:yaml.org,2002:bool"
_TIMESTAMP_TAG = "tag:yaml.org,2002:timestamp"
_TRUE_OR_FALSE = re.compile(r"^(?:true|True|TRUE|false|False|FALSE)$")
# A unified diff opens with two lines for the files' names, and one for the range of lines.
_DIFF_HEADER_LINES = 3

DiffLine = tuple[str, str]
"""A line's sign, which is "+", "-" or " ", and its text."""


def _resolvers_without_booleans_and_dates() -> dict[str | None, list[Any]]:
    by_first_character = {}
    for character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items():
        by_first_character[character] = [
            (tag, pattern)
            for tag, pattern in resolvers
            if tag not in (_BOOLEAN_TAG, _TIMESTAMP_TAG)
        ]
    return by_first_character


class _Loader(yaml.SafeLoader):
    """Reads yes, no and dates as text, because choices and options are written so."""

    yaml_implicit_resolvers = _resolvers_without_booleans_and_dates()

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        # YAML's base 60, as in 1:30:00, takes quadratic time.
        if len(node.value) > _LONGEST_INTEGER:
            raise RecordError("It holds a number with too many digits.")
        return super().construct_yaml_int(node)


_Loader.add_constructor(_INTEGER_TAG, _Loader.construct_yaml_int)
_Loader.add_implicit_resolver(_BOOLEAN_TAG, _TRUE_OR_FALSE, list("tTfF"))


def as_yaml(terms: list[dict[str, Any]]) -> str:
    """Write stored terms as a YAML document."""
    # The model puts each term's keys in order, which PostgreSQL does not keep.
    document = {"terms": Rubric(terms=terms).terms_as_json()}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=100)


def from_yaml(data: bytes) -> Rubric:
    """Read a rubric, or a bare list of terms. Raise UserError with the cause if that fails."""
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"The file is larger than {_MOST_MEGABYTES} MB.")

    try:
        _check_structure(data)
        document = yaml.load(data, _Loader)
        if not isinstance(document, dict):
            document = {"terms": document}
        return read_as(Rubric, document)
    except RecordError as error:
        raise UserError(f"The file is not a rubric. {error}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"The file is not valid YAML: {cause}") from error


def _check_structure(data: bytes) -> None:
    """Stop at the first thing that would make loading slow, or fill the memory."""
    depth = 0
    values = 0
    for event in yaml.parse(data, _Loader):
        # A few aliases can stand for more values than memory holds.
        if isinstance(event, yaml.AliasEvent):
            raise UserError("The file uses a YAML alias: write the value out.")

        if isinstance(event, yaml.NodeEvent):
            values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH + 1:
            raise RecordError(TOO_DEEP)
        if values > _MAX_VALUES:
            raise RecordError(f"It holds more than {_MAX_VALUES:,} keys and values.")


def term_differences(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[DiffLine]:
    """Return the `line_differences` between two lists of stored terms, as YAML."""
    old_lines = as_yaml(old).splitlines()
    new_lines = as_yaml(new).splitlines()
    return line_differences(old_lines, new_lines)


def line_differences(before: list[str], after: list[str]) -> list[DiffLine]:
    """Return every line of the two texts with its sign. Equal texts give no lines."""
    all_lines = len(before) + len(after)
    diff = list(difflib.unified_diff(before, after, n=all_lines))
    return [(line[0], line[1:]) for line in diff[_DIFF_HEADER_LINES:]]
