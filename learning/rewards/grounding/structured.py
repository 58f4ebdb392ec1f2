"""Scores JSON replies and tool calls by their schema, and by where their values come from.

The score is the share of the values that are supported, times a factor that rises with the number
of distinct supported values. Without that factor, leaving a field out would never cost anything.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from learning.rewards.check import breaks_schema
from learning.rewards.grounding.context import Context
from learning.rewards.grounding.prose import word_support
from learning.rewards.grounding.values import may_be_worked_out, occurs_in
from learning.rewards.leaves import Question, leaves_of
from learning.rewards.meaning.fields import Path
from learning.rewards.meaning.free_text_fields import is_free_text_argument
from learning.rewards.meaning.json_replies import parse_json_reply
from learning.rewards.meaning.words import quoted, words_in
from learning.rewards.score import PASS_MARK, Score, mean_of
from learning.rewards.tool_call_check import tool_call_error
from learning.types import Prompt, Reply
from learning.types.json_values import as_text
from learning.types.tool_calls import ToolCall, functions_in

_FEWEST_WORDS_IN_SENTENCE = 6
_SUPPORT_UNDER_UNKNOWN_KEY = 0.25
_FROM_THE_INSTRUCTIONS = "a name from the instructions"
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True)
class Sources:
    """Where a prompt's values may come from."""

    question: Question
    inputs: Context
    """The user's messages and the tools' results."""
    instructions: Context
    """The system prompt, which may list names to choose from."""
    has_long_instructions: bool
    """Whether the system prompt may hold a document, each of whose values then counts."""


@dataclass(frozen=True)
class _Verdict:
    """What is found about one value."""

    support: float
    evidence: str = ""
    """Values with the same evidence count as one towards completeness. With none, they do not."""
    fault: str = ""


def score_json(reply: Reply, prompt: Prompt, sources: Sources) -> Score:
    """Score a reply that should be a JSON object or array."""
    value, is_fenced = parse_json_reply(reply.content)
    if isinstance(value, str):
        return Score(0.0, "It is not a valid JSON object or array.")
    # A fence in production's reply shows that the caller copes with one.
    if is_fenced and not prompt.recorded_reply.content.startswith("```"):
        return Score(0.0, "It is in a code fence, which a JSON parser refuses.")
    if breaks_schema(reply, prompt.settings):
        return Score(0.0, "It does not fit the request's schema.")

    schema = prompt.settings.json_schema or {}
    schema_text = Context([json.dumps(schema, ensure_ascii=False)])
    key_sources = [schema_text, sources.instructions, Context([prompt.recorded_reply.content])]
    names_its_keys = any(source.has_phrase(key) for source in key_sources for key in _keys(value))

    verdicts = []
    for path, leaf in leaves_of(value):
        verdict = _verdict_on(path, leaf, schema_text, sources)
        key = _key_of(path)
        if names_its_keys and key and not _is_named(key, [*key_sources, sources.inputs]):
            support = min(verdict.support, _SUPPORT_UNDER_UNKNOWN_KEY)
            verdict = _Verdict(support, fault=f"Nothing asks for the field {quoted(key)}.")
        verdicts.append(verdict)
    return _combine(verdicts, is_complete=_fills_every_property(value, schema))


def score_calls(calls: Sequence[ToolCall], prompt: Prompt, sources: Sources) -> Score:
    """Return the mean of the calls' scores, with the reason of the worst."""
    return mean_of([_score_call(call, prompt, sources) for call in calls])


def _score_call(call: ToolCall, prompt: Prompt, sources: Sources) -> Score:
    error = tool_call_error(call, prompt.tools) if prompt.tools else ""
    if error:
        return Score(0.0, error)

    schema = _parameters_of(call.name, prompt)
    if call.arguments == {} and (
        not schema.get("properties") or call in prompt.recorded_reply.calls
    ):
        return Score(1.0, "The call needs no arguments.")

    schema_text = Context([json.dumps(schema, ensure_ascii=False)])
    verdicts = []
    for path, leaf in leaves_of(call.arguments):
        if isinstance(leaf, str) and is_free_text_argument(schema, path, leaf):
            verdicts.append(_verdict_on_own_words(leaf, sources))
        else:
            verdicts.append(_verdict_on(path, leaf, schema_text, sources))
    return _combine(verdicts, is_complete=_fills_every_property(call.arguments, schema))


def _verdict_on(path: Path, value: Any, schema_text: Context, sources: Sources) -> _Verdict:
    """Judge one value. The schema is read as text, which finds its enums behind any `$ref`."""
    if isinstance(value, bool):
        return _Verdict(1.0, evidence=str(path))

    text = as_text(value)
    if sources.question.is_echoed_by(text):
        return _Verdict(0.0, fault=f"{quoted(_key_of(path))} only repeats the input.")
    if occurs_in(value, sources.inputs):
        return _Verdict(1.0, evidence=" ".join(words_in(text)))

    # A field's own name is in the schema and the instructions, but is no value for it.
    if words_in(text) != words_in(_key_of(path)):
        if schema_text.has_phrase(text) or may_be_worked_out(value, sources.inputs):
            return _Verdict(1.0, evidence=str(path))
        if occurs_in(value, sources.instructions):
            evidence = text if sources.has_long_instructions else _FROM_THE_INSTRUCTIONS
            return _Verdict(1.0, evidence)

    fault = f"{quoted(text)} is not in its input."
    if len(text.split()) >= _FEWEST_WORDS_IN_SENTENCE:
        return _Verdict(word_support(text, sources.inputs), evidence=text, fault=fault)
    return _Verdict(0.0, fault=fault)


def _verdict_on_own_words(text: str, sources: Sources) -> _Verdict:
    """Judge an argument such as a search query or a note, which only must invent no fact."""
    if sources.question.is_echoed_by(text):
        # A search for the user's own words is fair, but shows no work.
        return _Verdict(PASS_MARK, evidence=text, fault="An argument only repeats the input.")

    for fact in sources.inputs.missing_facts(text):
        if fact.value.casefold() not in sources.instructions.mentions:
            return _Verdict(0.0, fault=f"{quoted(fact.value)} is not in its input.")
    return _Verdict(1.0, evidence=text)


def _combine(verdicts: list[_Verdict], *, is_complete: bool) -> Score:
    if not verdicts:
        return Score(0.0, "It has no values.")

    evidence = {verdict.evidence for verdict in verdicts if verdict.evidence}
    completeness = 1.0 if is_complete else len(evidence) / (len(evidence) + 1)
    support = fmean(verdict.support for verdict in verdicts)

    worst = min(verdicts, key=lambda verdict: verdict.support)
    reason = worst.fault if worst.support < 1 else "Its input supports every value."
    return Score(support * completeness, reason)


def _fills_every_property(value: Any, schema: dict[str, Any]) -> bool:
    """Say whether the schema leaves no room for one more value, as a list or an object would."""
    properties = schema.get("properties")
    if not isinstance(properties, dict) or not properties:
        return False
    filled = {path for path, _ in leaves_of(value)}
    return all((name,) in filled for name in properties)


def _parameters_of(tool_name: str, prompt: Prompt) -> dict[str, Any]:
    for function in functions_in(prompt.tools):
        parameters = function.get("parameters")
        if function["name"] == tool_name and isinstance(parameters, dict):
            return parameters
    return {}


def _keys(value: Any) -> set[str]:
    return {_key_of(path) for path, _ in leaves_of(value)}


def _key_of(path: Path) -> str:
    """Return the name of the innermost field on a path."""
    names = [step for step in path if isinstance(step, str)]
    return names[-1] if names else ""


def _is_named(key: str, sources: Sequence[Context]) -> bool:
    spaced = _CAMEL_HUMP.sub(" ", key)
    return any(source.has_phrase(key) or source.has_phrase(spaced) for source in sources)
