"""Reads tool calls as a chat template writes them, by learning from one call that it has written.

It knows three shapes: a JSON object that holds the name, a name followed by JSON arguments, and a
name followed by one tag for each argument.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from learning.types.tool_calls import Call, functions_in

SAMPLE, SAMPLE_ID = Call("needle", {"pin": "thread", "tack": "yarn"}), "123456789"
_MARK = re.compile(r"<[^<>]+>|\[[A-Z_]+\]")
_NAME = r"([\w.-]+)"
_decode = json.JSONDecoder().raw_decode


def _loosely(text: str) -> str:
    return r"\s*".join(map(re.escape, ["", *text.split(), ""])).replace(SAMPLE_ID, r"\w+")


class CallSyntax:
    def __init__(self, written: str) -> None:
        """`written` is `SAMPLE` as a whole reply. Raises ValueError where it cannot be followed."""
        self.written = written = written.strip()
        lead, _, rest = written.partition(SAMPLE.name)
        self._in_json = "{" in lead
        self.opener = lead.partition("{")[0].removesuffix("[").strip()
        if not self._in_json:
            # What comes before the last mark may be written once for several calls.
            marks = [it.start() for it in _MARK.finditer(lead)]
            self.opener = _MARK.findall(lead)[0] if marks and marks[0] == 0 else lead.strip()
            self._lead = lead[marks[-1] if marks else 0 :].strip()
            self._learn_arguments(rest)
        if self.read(written, ())[1:] != ([SAMPLE], False):
            raise ValueError(written)

    def _learn_arguments(self, rest: str) -> None:
        before, middle, between, _, after = re.split(r"pin|thread|tack|yarn", rest)
        self._argument = None
        if before.endswith('{"'):
            self._head = re.compile(_loosely(self._lead) + _NAME + _loosely(before[:-2]))
            return
        if not (closer := _MARK.search(after)):
            raise ValueError(rest)
        key = _loosely(between.partition(closer[0])[2])
        self._head = re.compile(_loosely(self._lead) + _NAME)
        value = rf"{_loosely(middle)}(.*?){_loosely(closer[0])}"
        self._argument = re.compile(key + _NAME + value, re.DOTALL)

    def read(self, reply: str, tools: Sequence[Any]) -> tuple[str, list[Call], bool]:
        """Its text, its calls, and whether one is malformed. Such a reply stays whole, as text."""
        start = reply.find(self.opener)
        if start < 0 or not (self.opener or re.match(r'\s*\{\s*"name"', reply)):
            return reply, [], False
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            body = reply[start:]
            calls = [*(self._objects(body) if self._in_json else self._named(body, tools))]
            if calls:
                return reply[:start].strip(), calls, False
        return reply, [], True

    def _objects(self, body: str) -> Iterator[Call]:
        for part in body.split(self.opener)[1:] if self.opener else [body]:
            found, end = _decode(part := part.strip())
            if part[end:].strip() and not _MARK.match(part[end:].lstrip()):
                raise ValueError(part)
            for call in found if isinstance(found, list) else [found]:
                arguments = call["arguments" if "arguments" in call else "parameters"]
                yield Call(str(call["name"]), arguments)

    def _named(self, body: str, tools: Sequence[Any]) -> Iterator[Call]:
        _, *parts = self._head.split(body)
        schemas = {it["name"]: it.get("parameters") for it in functions_in(tools)}
        for name, rest in zip(parts[::2], parts[1::2], strict=True):
            if self._argument is None:
                yield Call(name, _decode(rest)[0])
            else:
                pairs = self._argument.findall(rest)
                yield Call(name, {key: _typed(it, schemas.get(name), key) for key, it in pairs})


def _typed(text: str, schema: Any, name: str) -> Any:
    """Tags hold bare text, so only the schema can tell 7 from "7"."""
    with suppress(LookupError, TypeError):
        if schema["properties"][name]["type"] == "string":
            return text
    with suppress(ValueError):
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    return text
