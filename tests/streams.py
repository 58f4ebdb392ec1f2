"""Chat streams as providers send them, for the tests of both import and the gateway."""

import json

from tests.support import shared

SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def piece(name=None, arguments=None, **fields):
    return chunk(tool_calls=[fields | {"function": {"name": name, "arguments": arguments}}])


def call(call_id, arguments, name="find"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def event_text(chunks):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in chunks) + "data: [DONE]\n\n"


def thought(**fields):
    return {"type": "reasoning.text", "index": 0} | fields


A = '{"a": 1}'
B = '{"b": 2}'
END = chunk("stop")
TWO_CALLS = {"tool_calls": [call("c1", A), call("c2", B)]}

# Each has its chunks, the fields of the reply that they add up to, and whether that is incomplete.
STREAMS = {
    "no index": (
        [piece("find", A[:3], id="c1"), piece(None, A[3:]), piece("find", B, id="c2"), END],
        TWO_CALLS,
        False,
    ),
    "one index": (
        [
            piece("find", A, id="c1", index=0),
            piece("find", "", id="c2", index=0),
            piece(None, B, index=0),
            END,
        ],
        TWO_CALLS,
        False,
    ),
    "interleaved by index": (
        [
            piece("find", id="c1", index=0),
            piece("find", id="c2", index=1),
            piece(None, A, index=0),
            piece(None, B, index=1, id=""),
            END,
        ],
        TWO_CALLS,
        False,
    ),
    "interleaved by id, with the name each time": (
        [
            piece("find", A[:3], id="c1"),
            piece("find", B, id="c2"),
            piece("find", A[3:], id="c1"),
            piece("find", B, id="c2"),
            END,
        ],
        TWO_CALLS,
        False,
    ),
    "no ids, and arguments as objects": (
        [piece("find", {"a": 1}, id=""), piece("find", {"b": 2}, id=""), END],
        {"tool_calls": [call("", A), call("", B)]},
        False,
    ),
    "one id for all": (
        [piece("find", A, id="c", index=0), piece("find", B, id="c", index=1), END],
        {"tool_calls": [call("c", A), call("c", B)]},
        False,
    ),
    "a fresh id on each piece of the arguments": (
        [piece("find", A[:3], id="c1", index=0), piece(None, A[3:], id="x", index=0), END],
        {"tool_calls": [call("c1", A)]},
        False,
    ),
    "a thought signature, in a piece of its own": (
        [piece("find", A, id="c1"), chunk(tool_calls=[SIGNATURE]), piece("find", B, id="c2"), END],
        {"tool_calls": [call("c1", A) | SIGNATURE, call("c2", B)]},
        False,
    ),
    "a message's own fields": (
        [
            chunk(reasoning_details=[thought(text="Let me")]),
            chunk(reasoning_details=[thought(text=" see.")], **SIGNATURE),
            chunk(reasoning_details=[thought(signature="s")], content="Yes.", **SIGNATURE),
            END,
            chunk(),
        ],
        {"content": "Yes.", "reasoning_details": [thought(text="Let me see.", signature="s")]}
        | SIGNATURE,
        False,
    ),
    "text parts": (
        [chunk(content=[{"type": "text", "text": "Ye"}]), chunk("length", content="s.")],
        {"content": "Yes."},
        False,
    ),
    "no finish reason": ([chunk(content="Half")], {"content": "Half"}, True),
    "aborted": ([chunk(content="Ha"), chunk("abort", content="lf")], {"content": "Half"}, True),
    "an error event": (
        [chunk(content="Half"), {"error": {"message": "Overloaded."}}, END],
        {"content": "Half"},
        True,
    ),
}

_KETTLES = [
    call("c1", '{"item":"blue kettle"}', "stock"),
    call("c2", '{"item":"red kettle"}', "stock"),
]
_MISREAD = {
    "stream-parallel-calls-a.json": ({"tool_calls": _KETTLES}, False),
    "stream-list-content-a.json": (
        {"content": "Nine legs.", "reasoning_content": "Three times three."},
        False,
    ),
    "stream-cut-off-a.json": ({"content": "It covers the motor and"}, True),
}


def misread_streams():
    """Return the sample files' streams, in the form of `STREAMS`."""
    return {
        name: (json.loads(shared(f"data/misread/{name}").read_text())["response"], *expected)
        for name, expected in _MISREAD.items()
    }
