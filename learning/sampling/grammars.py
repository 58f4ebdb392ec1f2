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
from learning.sampling.constraints import UnenforceableError, grammar_tokenizer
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
    """Builds one grammar for one chat template.

    Its methods return expressions, and collect the rules that those need for `grammar`.
    """

    def __init__(self, chat: ChatRenderer) -> None:
        self._chat = chat
        self._tokenizer = grammar_tokenizer(chat.codec, chat.stop_tokens)
        self._rules: list[str] = []

    def grammar(self, answers: Sequence[str], reasoning: Reasoning) -> str:
        """Return the whole grammar: free reasoning, and then one of the answers."""
        answer = self._add_rule(" | ".join(answers))
        start = self._with_reasoning(answer, reasoning)
        return "\n".join([f"start: {start}", *self._rules, *_TERMINALS])

    def _with_reasoning(self, answer: str, reasoning: Reasoning) -> str:
        """Match the answer, after whatever reasoning the template allows before it."""
        if self._chat.template.is_harmony:
            header = self._literal(harmony.ANALYSIS_HEADER)
            analysis = self._text_through(harmony.NEXT_MESSAGE)
            return f"({header} {analysis})? {answer}"

        markers = self._chat.template.think_markers
        if markers is None or reasoning == "none":
            return f"SPACE? {answer}"

        opening = self._literal(markers.start)
        after_opening = f"{self._text_through(markers.end)} SPACE? {answer}"
        if reasoning == "optional":
            return f"SPACE? ({opening} {after_opening} | {answer})"

        # The prompt has opened the reasoning, and the model may open it once more.
        reopening = ""
        if self._special_token(markers.start):
            reopening = f"(SPACE? {opening})? "
        # As on vLLM, a reply may end within its reasoning, and then has no content.
        return f"{reopening}(TEXT | {after_opening})"

    def content(self, schema: Schema) -> str:
        """Match an answer that is JSON of this schema."""
        header = harmony.FINAL_HEADER if self._chat.template.is_harmony else ""
        return f"{self._literal(header)} {self._json(schema)}"

    def calls(self, functions: Sequence[dict[str, Any]], *, several: bool) -> str:
        """Match a call to one of the functions, or with `several`, one call or more."""
        alternatives = [self._call(function) for function in functions]
        call = self._add_rule(" | ".join(alternatives))

        more_calls = ""
        separator = self._separator() if several else None
        if separator is not None:
            more_calls = f"({self._literal(separator)} {call})*"

        sample = self._chat.parser.sample_call
        trailing_space = sample.removeprefix(sample.rstrip())
        return f"{call} {more_calls} {self._literal(trailing_space)}"

    def _separator(self) -> str | None:
        """Return what stands between two calls, where the template writes one after the other."""
        if not self._chat.template.writes_parallel_calls:
            return None
        one_call = re.escape(self._chat.parser.sample_call.strip())
        two_calls = self._chat.turns.calls(SAMPLE_CALL, SAMPLE_CALL).strip()
        match = re.fullmatch(rf"{one_call}(\s*){one_call}", two_calls)
        return match[1] if match else None

    def _call(self, function: dict[str, Any]) -> str:
        """Match one call to this function, in the form that the template gives a sample call."""
        syntax = self._chat.parser.call_syntax
        sample = self._chat.parser.sample_call
        if not self._chat.template.is_harmony:
            sample = sample.strip()

        if isinstance(syntax, TaggedCalls):
            head = syntax.head
            arguments = self._tagged_arguments(syntax)
            tail = syntax.tail
        elif isinstance(syntax, GemmaCalls):
            head = sample.partition("{")[0]
            arguments = self._gemma_arguments()
            tail = syntax.closer
        else:
            head, sample_arguments, tail = sample.partition(json.dumps(SAMPLE_CALL.arguments))
            if not sample_arguments:
                raise UnenforceableError("This model's form of tool calls cannot be enforced.")
            arguments = self._json(_arguments_schema(function))

        head = head.replace(SAMPLE_CALL.name, function["name"])
        tail = tail.replace(SAMPLE_CALL.name, function["name"])
        return f"{self._literal(head)} {arguments} {self._literal(tail)}"

    def _tagged_arguments(self, syntax: TaggedCalls) -> str:
        """Match arguments that each have tags around their name and their value."""
        key_open = self._literal(syntax.key_open)
        value_open = self._literal(syntax.value_open)
        value = self._text_through(syntax.value_close.lstrip())
        return f"({key_open} KEY {value_open} {value})*"

    def _gemma_arguments(self) -> str:
        """Match Gemma's arguments: like JSON, with bare keys and a token for a quote."""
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
        return self._add_rule(f"%json {json.dumps(guided)}")

    def _text_through(self, ending: str) -> str:
        """Match any text up to and including `ending`, which begins with a marker."""
        marker = MARKER.match(ending)
        if marker and self._special_token(marker[0]):
            return f"TEXT {self._literal(ending)}"
        return self._add_rule(f"TEXT {json.dumps(ending)}", options="[lazy]")

    def _literal(self, text: str) -> str:
        """Match exactly this text. llguidance matches an added token only by its id."""
        pieces = []
        plain = ""
        for piece in re.split(f"({MARKER.pattern})", text):
            token = self._special_token(piece)
            if not token:
                plain += piece
                continue
            if plain:
                pieces.append(json.dumps(plain))
                plain = ""
            pieces.append(token)

        if plain:
            pieces.append(json.dumps(plain))
        return " ".join(pieces)

    def _special_token(self, text: str) -> str | None:
        """Return the expression for the special token that this text is, if it is one."""
        if not MARKER.fullmatch(text):
            return None
        token = self._chat.codec.id_of(text)
        if token is None or not self._tokenizer:
            return None
        return f"<[{token}]>" if self._tokenizer.is_special_token(token) else None

    def _add_rule(self, expression: str, options: str = "") -> str:
        """Add a rule for the expression, and return the rule's name."""
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {expression}")
        return name


def _arguments_schema(function: dict[str, Any]) -> Schema:
    """Return a strict function's parameters. Any other function takes any object."""
    parameters = function.get("parameters")
    if function.get("strict") and isinstance(parameters, dict):
        return parameters
    return {"type": "object"}
