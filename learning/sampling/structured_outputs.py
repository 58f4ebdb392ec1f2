"""Chooses the constraint that a request's `response_format` and `tool_choice` ask for."""

from collections.abc import Sequence
from typing import Any

from learning.models.chat import ChatRenderer
from learning.models.parser import may_call
from learning.models.template import NEEDLE
from learning.sampling.constraints import (
    Grammar,
    OneOf,
    UnenforceableError,
    grammar_tokenizer,
)
from learning.sampling.grammars import GrammarWriter
from learning.sampling.masks import Constraint
from learning.sampling.schemas import Schema, fixed_choices
from learning.types import Reply, RequestSettings
from learning.types.tool_calls import functions_in


def constraint_for(
    chat: ChatRenderer, prompt: tuple[int, ...], settings: RequestSettings, tools: Sequence[Any]
) -> Constraint | None:
    """Return the request's constraint, if it has one. Raise if it cannot be enforced."""
    forced = _forced_functions(settings, tools)
    # On vLLM too, a call that is forced overrules the response_format.
    schema = None if forced else _schema_of(settings)
    if schema is None and not forced:
        return None

    if grammar_tokenizer(chat.codec, chat.stop_tokens) is None:
        choices = fixed_choices(schema or {})
        if choices:
            return one_of(chat, prompt, settings, choices)
        raise UnenforceableError(
            "With this model's tokenizer, a tool_choice cannot be enforced, and a schema only if "
            "its required properties are short enums."
        )

    writer = GrammarWriter(chat)
    answers = []
    if schema is not None:
        answers.append(writer.content(schema))
    functions = forced or _functions_beside_schema(settings, tools)
    if functions:
        is_named = isinstance(settings.tool_choice, dict)
        several = not is_named and settings.parallel_tool_calls is not False
        answers.append(writer.calls(functions, several=several))

    reasoning = chat.parser.reasoning_after(prompt, settings)
    lark = writer.grammar(answers, reasoning)
    grammar = Grammar(lark, chat.codec, chat.stop_tokens)
    # It is compiled now, so that a schema that llguidance refuses never reaches the sampler.
    grammar.start()
    return grammar


def one_of(
    chat: ChatRenderer, prompt: tuple[int, ...], settings: RequestSettings, contents: Sequence[str]
) -> OneOf:
    """Allow only the replies that give one of these contents, with no reasoning."""
    # Rendering a placeholder shows what the template writes around a reply's content.
    placeholder = Reply(NEEDLE)
    rendered = chat.turns.text(chat.parser.end_of(prompt), placeholder, settings)
    before, _, after = rendered.partition(NEEDLE)
    end_token = chat.turns.end_token(placeholder)

    replies = []
    for content in contents:
        text = before + chat.template.escape_control_tokens(content) + after
        replies.append((*chat.encode(text), end_token))
    return OneOf(replies)


def _schema_of(settings: RequestSettings) -> Schema | None:
    """Return the schema that the `response_format` asks for, or None for plain text."""
    response_format = settings.response_format or {}
    is_text = response_format.get("type", "text") == "text"
    if settings.json_schema is None and not is_text:
        raise UnenforceableError(
            "The response_format must be text, json_object, or json_schema with a schema."
        )
    return settings.json_schema


def _forced_functions(settings: RequestSettings, tools: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the functions of which the reply must call one, or [] if no call is forced."""
    choice = settings.tool_choice
    functions = functions_in(tools)
    if isinstance(choice, dict):
        names = [function["name"] for function in functions_in([choice])]
        functions = [function for function in functions if function["name"] in names]
    elif choice != "required":
        return []
    if not functions:
        raise UnenforceableError("The tool_choice asks for a tool that is not among the tools.")
    return functions


def _functions_beside_schema(
    settings: RequestSettings, tools: Sequence[Any]
) -> list[dict[str, Any]]:
    """Return the functions that a reply may call in place of following the schema.

    As on vLLM, there are none unless one of them is strict.
    """
    if not may_call(tools, settings):
        return []
    functions = functions_in(tools)
    has_strict = any(function.get("strict") for function in functions)
    return functions if has_strict else []
