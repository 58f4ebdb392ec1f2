"""Writes the grammars of JSON replies and tool calls, in llguidance's Lark syntax."""

import json
import re
from collections.abc import Sequence
from typing import Any

from learning.models import harmony
from learning.models.call_syntax import GEMMA_QUOTE, SAMPLE_CALL, GemmaCalls, TaggedCalls
from learning.models.chat import ChatRenderer
from learning.models.codec import MARKER
from learning.models.parser import Reasoning
from learning.sampling.constraints import Unenforceable, grammar_tokenizer
from learning.sampling.schemas import Schema, without_unlisted_properties

# Pretty-printing fits, but a small model cannot fill its reply with whitespace.
_JSON_OPTIONS = {"whitespace_pattern": r"[ \t\r\n]{1,64}", "coerce_one_of": True}
_TERMINALS = [
    "TEXT: /(?s:.*)/",
    r"SPACE: /[ \n]{1,4}/",
    r"KEY: /[A-Za-z0-9_.\-]+/",
    r"SCALAR: /-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+\-]?[0-9]+)?|true|false|null/",
]


class GrammarWriter:
    """Each method returns an expression, and keeps the rules that it needs for `grammar`."""

    def __init__(self, chat: ChatRenderer) -> None:
        self._chat = chat
        self._tokenizer = grammar_tokenizer(chat.codec, chat.stop_tokens)
        self._rules: list[str] = []

    def grammar(self, answers: Sequence[str], reasoning: Reasoning) -> str:
        """Return the whole grammar: free reasoning, and then one of the answers."""
        answer = self._rule(" | ".join(answers))
        markers = self._chat.template.think_markers
        if self._chat.template.is_harmony:
            header = self._literal(harmony.ANALYSIS_HEADER)
            start = f"({header} {self._text_through(harmony.NEXT_MESSAGE)})? {answer}"
        elif markers is None or reasoning == "none":
            start = f"SPACE? {answer}"
        else:
            opening = self._literal(markers.start)
            after_reasoning = f"{self._text_through(markers.end)} SPACE? {answer}"
            if reasoning == "optional":
                start = f"SPACE? ({opening} {after_reasoning} | {answer})"
            else:
                # As on vLLM, a reply may end within its reasoning, and then has no content.
                reopened = f"(SPACE? {opening})? " if self._token(markers.start) else ""
                start = f"{reopened}(TEXT | {after_reasoning})"
        return "\n".join([f"start: {start}", *self._rules, *_TERMINALS])

    def content(self, schema: Schema) -> str:
        """Match an answer that is JSON of this schema."""
        header = harmony.FINAL_HEADER if self._chat.template.is_harmony else ""
        return f"{self._literal(header)} {self._json(schema)}"

    def calls(self, functions: Sequence[dict[str, Any]], *, several: bool) -> str:
        """Match a call to one of the functions, or with `several`, one call or more."""
        call = self._rule(" | ".join(self._call(function) for function in functions))
        separator = self._separator() if several else None
        more = "" if separator is None else f"({self._literal(separator)} {call})*"
        sample = self._chat.parser.sample_call
        padding = sample.removeprefix(sample.rstrip())
        return f"{call} {more} {self._literal(padding)}"

    def _separator(self) -> str | None:
        """Return what stands between two calls, where the template writes one after the other."""
        if not self._chat.template.writes_parallel_calls:
            return None
        one = self._chat.parser.sample_call.strip()
        two = self._chat.turns.calls(SAMPLE_CALL, SAMPLE_CALL).strip()
        found = re.fullmatch(rf"{re.escape(one)}(\s*){re.escape(one)}", two)
        return found[1] if found else None

    def _call(self, function: dict[str, Any]) -> str:
        syntax = self._chat.parser.call_syntax
        sample = self._chat.parser.sample_call
        sample = sample if self._chat.template.is_harmony else sample.strip()
        parameters = function.get("parameters")
        is_strict = function.get("strict") and isinstance(parameters, dict)
        schema = function["parameters"] if is_strict else {"type": "object"}

        if isinstance(syntax, TaggedCalls):
            head = syntax.head
            arguments = self._tagged_arguments(syntax)
            tail = syntax.tail
        elif isinstance(syntax, GemmaCalls):
            head = sample.partition("{")[0]
            arguments = self._gemma_arguments()
            tail = syntax.closer
        else:
            head, found, tail = sample.partition(json.dumps(SAMPLE_CALL.arguments))
            if not found:
                raise Unenforceable("This model's form of tool calls cannot be enforced.")
            arguments = self._json(schema)
        head = head.replace(SAMPLE_CALL.name, function["name"])
        tail = tail.replace(SAMPLE_CALL.name, function["name"])
        return f"{self._literal(head)} {arguments} {self._literal(tail)}"

    def _tagged_arguments(self, syntax: TaggedCalls) -> str:
        key = f"{self._literal(syntax.key_open)} KEY {self._literal(syntax.value_open)}"
        return f"({key} {self._text_through(syntax.value_close.lstrip())})*"

    def _gemma_arguments(self) -> str:
        if not any(rule.startswith("gemma_object:") for rule in self._rules):
            string = f"{self._literal(GEMMA_QUOTE)} {self._text_through(GEMMA_QUOTE)}"
            self._rules += [
                'gemma_object: "{" (KEY ":" gemma_value ("," KEY ":" gemma_value)*)? "}"',
                'gemma_array: "[" (gemma_value ("," gemma_value)*)? "]"',
                f"gemma_value: {string} | SCALAR | gemma_object | gemma_array",
            ]
        return "gemma_object"

    def _json(self, schema: Schema) -> str:
        guided = without_unlisted_properties(schema) | {"x-guidance": _JSON_OPTIONS}
        return self._rule(f"%json {json.dumps(guided)}")

    def _text_through(self, ending: str) -> str:
        """Match any text up to and including `ending`, which begins with a marker."""
        marker = MARKER.match(ending)
        if marker and self._token(marker[0]):
            return f"TEXT {self._literal(ending)}"
        return self._rule(f"TEXT {json.dumps(ending)}", options="[lazy]")

    def _literal(self, text: str) -> str:
        """Match exactly this text. llguidance matches an added token only by its id."""
        pieces = []
        plain = ""
        for piece in re.split(f"({MARKER.pattern})", text):
            if token := self._token(piece):
                pieces += [json.dumps(plain), token] if plain else [token]
                plain = ""
            else:
                plain += piece
        return " ".join([*pieces, json.dumps(plain)] if plain else pieces)

    def _token(self, text: str) -> str | None:
        token = self._chat.codec.id_of(text) if MARKER.fullmatch(text) else None
        if token is None or not (self._tokenizer and self._tokenizer.is_special_token(token)):
            return None
        return f"<[{token}]>"

    def _rule(self, expression: str, options: str = "") -> str:
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {expression}")
        return name
