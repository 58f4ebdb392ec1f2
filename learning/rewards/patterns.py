"""Users' regular expressions and JSON schemas, which must not hang or fill a process."""

import math
import subprocess
import sys
from functools import lru_cache
from typing import Any

import jsonschema_rs
import regex

_SECONDS = 1.0
_BACKTRACKS = 1_000_000
_HARMLESS_REPEATS = 100_000
_TRIAL = """
import resource, sys, regex
resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (256 << 20,) * 2)
try:
    regex.compile(sys.stdin.buffer.read().decode())
except regex.error:
    pass
"""


@lru_cache(256)
def compiled(pattern: str) -> regex.Pattern[str]:
    """Compiling unrolls counted repeats, and has no timeout, so large ones are tried apart."""
    counts = regex.findall(r"\d+", "".join(pattern.split()))
    if "{" in pattern and math.prod(int(count[:9]) + 1 for count in counts) > _HARMLESS_REPEATS:
        command = [sys.executable, "-P", "-c", _TRIAL]
        if subprocess.run(command, input=pattern.encode(), capture_output=True).returncode:
            raise regex.error("its counted repeats are too large")
    return regex.compile(pattern)


def occurs(pattern: str, text: str) -> bool:
    """Raises TimeoutError."""
    return bool(compiled(pattern).search(text, timeout=_SECONDS, concurrent=True))


def _no_fetching(address: str) -> Any:
    raise LookupError(address)


def validator_of(schema: dict[str, Any]) -> jsonschema_rs.Draft202012Validator:
    """Its patterns give up after a fixed effort. Raises ValueError where it cannot be used."""
    effort = jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACKS)
    return jsonschema_rs.Draft202012Validator(
        schema, retriever=_no_fetching, pattern_options=effort
    )
