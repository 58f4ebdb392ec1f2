"""A rubric as YAML, to keep in a repository and to compare."""

import difflib
import re
from typing import Any

import yaml

from learning.errors import RecordError, UserError
from learning.formats.native import read_as
from learning.rewards.terms import Rubric

LARGEST = 1 << 20
_TRUTH = re.compile(r"^(?:true|True|TRUE|false|False|FALSE)$")


def as_yaml(terms: list[dict[str, Any]]) -> str:
    # Through the model, since PostgreSQL does not keep the order of a term's keys.
    ordered = Rubric(terms=terms).model_dump(exclude_none=True)
    return yaml.safe_dump(ordered, sort_keys=False, allow_unicode=True, width=100)


class _Loader(yaml.SafeLoader):
    """Reads yes, no and dates as text, because choices and options are written so."""

    yaml_implicit_resolvers = {
        first: [
            resolver for resolver in resolvers if not resolver[0].endswith((":bool", ":timestamp"))
        ]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", _TRUTH, list("tTfF"))


def from_yaml(data: bytes) -> Rubric:
    if len(data) > LARGEST:
        raise UserError(f"The file is larger than {LARGEST >> 20} MB.")
    try:
        # A few aliases can stand for more values than memory holds.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(data, _Loader)):
            raise UserError("The file uses a YAML alias: write the value out.")
        document = yaml.load(data, _Loader)
        return read_as(Rubric, document if isinstance(document, dict) else {"terms": document})
    except RecordError as error:
        raise UserError(f"The file is not a rubric. {error}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"The file is not valid YAML: {' '.join(str(error).split())}") from error


def differences(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[tuple[str, str]]:
    return line_differences(as_yaml(old).splitlines(), as_yaml(new).splitlines())


def line_differences(before: list[str], after: list[str]) -> list[tuple[str, str]]:
    """Each line of the two, after "+", "-" or " "."""
    lines = difflib.unified_diff(before, after, n=len(before) + len(after))
    return [(line[0], line[1:]) for line in list(lines)[3:]]
