"""Scores JSON replies and tool calls by their schema, and by where their values come from.

The score is the share of the values that are supported, times a factor that rises with the number
of distinct supported values. Without that factor, leaving a field out would never cost anything.
So that padding does not pay, a value counts only in a field that the task asks for.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from learning.rewards.check import breaks_schema
from learning.rewards.grounding.context import Context
from learning.rewards.grounding.layout import Layout, key_of
from learning.rewards.grounding.names import asks_for_copies, is_mentioned
from learning.rewards.grounding.prose import word_support
from learning.rewards.grounding.recorded import Field, Origin, RecordedJson, field_of
from learning.rewards.grounding.sources import Sources
from learning.rewards.grounding.values import is_sentence, may_be_worked_out, occurs_in
from learning.rewards.leaves import leaves_of
from learning.rewards.meaning.fields import Path
from learning.rewards.meaning.free_text_fields import is_free_text_argument
from learning.rewards.meaning.json_replies import parse_json_reply
from learning.rewards.meaning.words import is_function_word, quoted, words_in
from learning.rewards.score import PASS_MARK, Score, mean_of
from learning.rewards.tool_call_check import tool_call_error
from learning.types import Prompt, Reply, Task
from learning.types.json_values import as_text
from learning.types.tool_calls import ToolCall, functions_in

_SUPPORT_IF_UNASKED = 0.25
# Production may have missed a few values, but hardly most of them.
_MOST_EXTRA_VALUES_REWARDED = 2
_TIMES_AS_MANY_VALUES_ALLOWED = 2
_FROM_THE_INSTRUCTIONS = "a name from the instructions"
_NEW_BOOLEAN = "a boolean that only the prompt names"


@dataclass(frozen=True)
class _Verdict:
    """What is found about one value."""

    support: float
    evidence: str = ""
    """Values with the same evidence count as one towards completeness. With none, they do not."""
    fault: str = ""


def score_json(reply: Reply, task: Task, sources: Sources) -> Score:
    """Score a reply that should be a JSON object or array."""
    prompt = task.prompt
    recorded = RecordedJson(task.recorded_reply.content, sources)
    value, is_fenced = parse_json_reply(reply.content)
    if isinstance(value, str):
        return Score(0.0, "It is not a valid JSON object or array.")
    # A fence in production's reply shows that the caller copes with one.
    if is_fenced and not recorded.is_fenced:
        return Score(0.0, "It is in a code fence, which a JSON parser refuses.")
    if breaks_schema(reply, prompt.settings):
        return Score(0.0, "It does not fit the request's schema.")

    schema = prompt.settings.json_schema or {}
    schema_text = Context([json.dumps(schema, ensure_ascii=False)])
    layout = Layout(schema, recorded, sources)
    leaves = list(leaves_of(value))
    has_set_keys = layout.spells_out_keys([field_of(path) for path, _ in leaves])
    origins = {field: recorded.origin_of(field) for field in recorded.values}
    if asks_for_copies(sources.format_text):
        # A value of unknown origin is then production's mistake, and its field can be checked.
        origins = {field: origin for field, origin in origins.items() if origin != Origin.UNKNOWN}
    has_choices = Origin.CHOICE in origins.values()

    verdicts = []
    for path, leaf in leaves:
        field = field_of(path)
        origin = origins.get(field, Origin.INPUT)
        fault = (layout.key_fault(field) if has_set_keys else "") or layout.shape_fault(field, leaf)
        if fault or origin == Origin.INPUT or sources.question.is_echoed_by(as_text(leaf)):
            verdict = _verdict_on(path, leaf, schema_text, sources)
            verdict = _without_padding(verdict, field, leaf, layout)
            if has_choices and verdict.evidence == _FROM_THE_INSTRUCTIONS:
                # Production shows where such names belong, and they earn nothing elsewhere.
                verdict = replace(verdict, evidence="")
            verdicts.append(_unasked(verdict, fault) if fault else verdict)
        elif origin == Origin.CHOICE:
            # The input cannot show which choice is right, only that one is to be made.
            verdicts.append(_Verdict(1.0, evidence=str(field)))

    is_complete = _fills_every_property(value, schema)
    return _combine(verdicts, is_complete=is_complete, recorded_count=recorded.value_count)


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
    # Production's call may be a different one, so it does not show what this one should hold.
    layout = Layout(schema, RecordedJson("", sources), sources)
    verdicts = []
    for path, leaf in leaves_of(call.arguments):
        if isinstance(leaf, str) and is_free_text_argument(schema, path, leaf):
            verdict = _verdict_on_own_words(leaf, sources)
        else:
            verdict = _verdict_on(path, leaf, schema_text, sources)
        fault = layout.key_fault(field_of(path)) if schema.get("properties") else ""
        verdicts.append(_unasked(verdict, fault) if fault else verdict)
    return _combine(verdicts, is_complete=_fills_every_property(call.arguments, schema))


def _verdict_on(path: Path, value: Any, schema_text: Context, sources: Sources) -> _Verdict:
    """Judge one value. The schema is read as text, which finds its enums behind any `$ref`."""
    field = field_of(path)
    if isinstance(value, bool):
        return _Verdict(1.0, evidence=str(field))

    text = as_text(value)
    if sources.question.is_echoed_by(text):
        return _Verdict(0.0, fault=f"{quoted(key_of(field))} only repeats the input.")
    if occurs_in(value, sources.inputs):
        return _Verdict(1.0, evidence=" ".join(words_in(text)))

    instructions = sources.instructions
    # A field's own name is in the schema and the instructions, but is no value for it.
    if words_in(text) != words_in(key_of(field)):
        if schema_text.has_phrase(text) or may_be_worked_out(value, sources.inputs):
            return _Verdict(1.0, evidence=f"{field} {text}")
        # A piece of a longer name, such as "table" in "book_table", is not on offer.
        is_piece = text.isascii() and text.isalpha() and not is_mentioned(text, instructions.text)
        if not is_piece and occurs_in(value, instructions):
            evidence = text if sources.has_long_instructions else _FROM_THE_INSTRUCTIONS
            return _Verdict(1.0, evidence)

    fault = f"{quoted(text)} is not in its input."
    if is_sentence(text):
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


def _unasked(verdict: _Verdict, fault: str) -> _Verdict:
    return _Verdict(min(verdict.support, _SUPPORT_IF_UNASKED), fault=fault)


def _without_padding(verdict: _Verdict, field: Field, value: Any, layout: Layout) -> _Verdict:
    """Discount the values that a reply could add in any number, with no work."""
    if isinstance(value, bool) and not layout.is_established(field):
        return replace(verdict, evidence=_NEW_BOOLEAN)
    if field[-1:] == (None,) and isinstance(value, str) and is_function_word(value):
        return _Verdict(0.0, fault=f"The item {quoted(value)} says nothing.")
    if verdict.evidence and not layout.counts_each_item(field):
        return replace(verdict, evidence=str(field))
    return verdict


def _combine(verdicts: list[_Verdict], *, is_complete: bool, recorded_count: int = 0) -> Score:
    """Return the score. `recorded_count` is the number of production's values, where known."""
    if not verdicts:
        return Score(0.0, "It has no values that its input could support.")

    count = len({verdict.evidence for verdict in verdicts if verdict.evidence})
    if recorded_count:
        count = min(count, recorded_count + _MOST_EXTRA_VALUES_REWARDED)
    completeness = 1.0 if is_complete else count / (count + 1)
    support = fmean(verdict.support for verdict in verdicts)

    allowed = _TIMES_AS_MANY_VALUES_ALLOWED * recorded_count + _MOST_EXTRA_VALUES_REWARDED
    if recorded_count and len(verdicts) > allowed:
        reason = f"It has {len(verdicts)} values, where production's reply has {recorded_count}."
        return Score(support * completeness * allowed / len(verdicts), reason)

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
