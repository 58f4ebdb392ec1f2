"""Real files, damaged at random. A reader may refuse them, but only with a message."""

import json
import os
import random
from contextlib import suppress

import pytest

from learning.errors import RecordError, UserError
from learning.formats import otlp
from learning.formats.reader import ReadOptions, read_bytes
from tests.spans import items_in, request_of
from tests.support import shared

ROUNDS = int(os.environ.get("TEST_FUZZ_ROUNDS", 100))
ODD = [
    None,
    True,
    -1,
    1e308,
    10**30,
    "",
    "\x00",
    "\ud800",
    "[",
    "{}",
    [],
    {},
    [[]],
    [None],
    {"": {}},
]
SYNTAX = [b'"', b"{", b"]", b",", b"\n", b"\r", b"\x00", b"\xff", b"\\", b"\\u", b"NaN", b"[" * 99]


def samples(*patterns):
    paths = [path for pattern in patterns for path in sorted(shared("data").glob(pattern))]
    assert paths
    return paths


def with_damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 8, 10**6])] = rng.choice([*SYNTAX, rng.randbytes(2), b""])
    return bytes(data)


def with_odd_value(value, rng):
    if isinstance(value, str) and value[:1] in ("[", "{"):
        with suppress(ValueError):
            return json.dumps(with_odd_value(json.loads(value), rng))
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(ODD)
    key = rng.choice([*value] if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = with_odd_value(value[key], rng)
    return value


def outcomes(body):
    try:
        return {type(entry).__name__ for entry in read_bytes(body, ReadOptions())}
    except UserError:
        return {"RefusedEntry"}


def test_damaged_bytes_crash_no_reader():
    rng = random.Random(0)
    seen = set()
    for path in samples("awkward/*", "files/*/*.json*", "wire/*"):
        data = path.read_bytes()[:12_000]
        for _ in range(ROUNDS // 4):
            seen |= outcomes(with_damaged_bytes(data, rng))
    assert {"TraceEntry", "RefusedEntry", "FragmentEntry"} <= seen


def test_odd_values_crash_no_json_reader():
    rng = random.Random(1)
    seen = set()
    for path in samples("awkward/as-sent.jsonl", "files/*/*.json*", "wire/*.json"):
        text = path.read_text()
        whole = (
            [*map(json.loads, text.splitlines())] if path.suffix == ".jsonl" else json.loads(text)
        )
        for _ in range(ROUNDS // (1 + len(text) // 200_000)):
            record = rng.choice(whole) if isinstance(whole, list) else whole
            seen |= outcomes(json.dumps(with_odd_value(record, rng)).encode())
    assert {"TraceEntry", "RefusedEntry"} <= seen


@pytest.mark.parametrize("signal", ["traces", "logs"])
def test_odd_attributes_crash_no_otlp_reader(signal):
    rng = random.Random(2)
    seen = set()
    for path in samples("wire/*.otlp.pb" if signal == "traces" else "wire/*.logs.pb"):
        for _ in range(ROUNDS):
            item = rng.choice([item for item in items_in(path) if item.attributes])
            value = rng.choice(item.attributes).value
            odd = with_odd_value(value.string_value, rng)
            value.string_value = (odd if isinstance(odd, str) else json.dumps(odd)).encode(
                errors="replace"
            )
            for body in (request_of([item]), with_damaged_bytes(request_of([item]), rng)):
                with suppress(UserError, RecordError):
                    seen |= {type(entry).__name__ for entry in otlp.read_protobuf(body, signal)}
    assert "FragmentEntry" in seen
