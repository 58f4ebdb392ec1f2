"""Runs users' regular expressions and JSON schemas.

They must not hang a process, fill its memory, or make it fetch anything. So patterns use `regex`,
which has a timeout, and schemas use `jsonschema_rs`, which limits its patterns' backtracking.
Work that neither library limits is first tried in a child process.
"""

import json
import re
import subprocess
import sys
from functools import cache, lru_cache
from typing import Any

import jsonschema_rs
import regex

from learning.rewards.schema_cost import cost_error, may_be_slow

_TIMEOUT_SECONDS = 1.0
_MOST_BACKTRACKS = 1_000_000
_HARMLESS_REPEATS = 100_000
_MOST_DIGITS = 9
# The library has its own copy of this schema.
_METASCHEMA = "https://json-schema.org/draft/2020-12/schema"
_SET_LIMITS = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (256 << 20,) * 2)
"""
_VALIDATE = """
import json, jsonschema_rs
schema, value = json.load(sys.stdin)
validator = jsonschema_rs.Draft202012Validator(schema, retriever={}.__getitem__)
if not validator.is_valid(value) and sys.argv[1] == "explain":
    next(validator.iter_errors(value), None)
"""
_COMPILE = """
import regex
try:
    regex.compile(sys.stdin.buffer.read().decode())
except regex.error:
    pass
"""


@lru_cache(256)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile a pattern. Raise `regex.error` if it is invalid, or too large.

    Compiling unrolls counted repeats and has no timeout, so a pattern with large counts is first
    tried in a child process.
    """
    if _may_be_large(pattern) and not _ends_within_limits(_COMPILE, pattern):
        raise regex.error("its counted repeats are too large")
    return regex.compile(pattern)


def _ends_within_limits(program: str, text: str, *arguments: str) -> bool:
    """Run a program on a text in a child process, with one second and 256 MB."""
    command = [sys.executable, "-P", "-c", _SET_LIMITS + program, *arguments]
    return subprocess.run(command, input=text.encode(), capture_output=True).returncode == 0


def _may_be_large(pattern: str) -> bool:
    """Assume the worst: that every number is the count of a repeat, and that they are nested."""
    if "{" not in pattern:
        return False

    without_spaces = "".join(pattern.split())
    most_repeats = 1
    for number in regex.findall(r"\d+", without_spaces):
        most_repeats *= int(number[:_MOST_DIGITS]) + 1
    return most_repeats > _HARMLESS_REPEATS


def pattern_occurs(pattern: str, text: str) -> bool:
    """Say whether the pattern occurs in the text. Raise TimeoutError after a second."""
    match = compile_pattern(pattern).search(text, timeout=_TIMEOUT_SECONDS, concurrent=True)
    return match is not None


def schema_validator(schema: dict[str, Any]) -> jsonschema_rs.Draft202012Validator:
    """Return a validator whose patterns give up after a fixed effort.

    Raise ValueError if the schema cannot be used, as when it refers to another document.
    """
    if error := cost_error(schema):
        raise ValueError(error)
    return jsonschema_rs.Draft202012Validator(
        schema,
        retriever=_refuse_to_fetch,
        pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_MOST_BACKTRACKS),
    )


def check_validation_time(schema: dict[str, Any], value: Any, *, explain: bool = False) -> None:
    """Raise TimeoutError if validating a value would take over a second. Call this before that.

    With `explain`, finding the first error counts too.
    """
    if may_be_slow(schema, value):
        mode = "explain" if explain else "decide"
        if not _ends_within_limits(_VALIDATE, json.dumps([schema, value]), mode):
            raise TimeoutError


def schema_error(schema: dict[str, Any]) -> str | None:
    """Return what is wrong with the form of a JSON schema. Its references are not followed."""
    try:
        # A schema from a YAML file can have numbers as keys, which JSON stores as text.
        as_stored = json.loads(json.dumps(schema))
    except TypeError as error:
        return str(error)

    first_error = next(_metaschema_validator().iter_errors(as_stored), None)
    return first_error.message if first_error else None


@cache
def _metaschema_validator() -> jsonschema_rs.Draft202012Validator:
    # Stored rubrics pass through this check whenever they are read, so it must not get stricter.
    return jsonschema_rs.Draft202012Validator(
        {"$ref": _METASCHEMA},
        retriever=_refuse_to_fetch,
        validate_formats=True,
        formats={"regex": _is_regex, "uri": _is_any_text, "uri-reference": _is_any_text},
    )


def _is_regex(text: str) -> bool:
    try:
        # Unlike `regex`, `re` does not unroll repeats when it compiles.
        re.compile(text)
    except (re.error, RecursionError, OverflowError):
        return False
    return True


def _is_any_text(text: str) -> bool:
    return True


def _refuse_to_fetch(address: str) -> Any:
    raise LookupError(address)
