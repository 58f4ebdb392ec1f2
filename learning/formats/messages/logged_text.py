"""Recovers messages that a tool has logged as text: JSON, a Python literal or a transcript."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from learning.formats.messages.content import openai_role
from learning.formats.parts import Json
from learning.types.json_values import parse_if_json

# Python's parser takes about a hundred times a text's size in memory.
_MAX_LITERAL_LENGTH = 200_000
_PYTHON_LITERAL = re.compile(r"\s*\[{0,2}\{'")
_QUOTED_JSON = re.compile(r'"\[{0,2}\{\\"')
# Only these count, since a model's own reply may be code such as `Point(x=1)`.
_SDK_CLASSES = (
    # OpenAI and LiteLLM.
    r"(Parsed)?ChatCompletion\w*",
    r"Response(Output\w+|FunctionToolCall|ReasoningItem)",
    r"(Streaming)?Choices?(?=\((finish_reason|delta)=)",
    r"(Completion|(Parsed)?Response)(?=(\[\w+\])?\(id=)",
    # Anthropic.
    r"(Beta|Parsed)?(Text|ToolUse|Thinking)Block",
    r"(Beta|Parsed)?Message(?=(\[\w+\])?\((id|role|content)=)",
    # Gemini.
    r"GenerateContentResponse",
    r"(Candidate|Content)(?=\(\s*(content|parts)=)",
    # LangChain, LlamaIndex and Pydantic AI.
    r"(Human|AI|System|Tool|Chat)Message(Chunk)?",
    r"ChatGeneration|ChatResponse|LLMResult|Model(Request|Response)|AgentRunResult",
)
_PRINTED_OBJECT = re.compile(rf"\s*\[{{0,2}}\s*({'|'.join(_SDK_CLASSES)})(\[\w+\])?\(\s*\w+=")
_BEGINS_AS_MESSAGES = re.compile(
    r"""\s*\[{0,2}\s*(\{\s*["'](role|messages|contents|choices|candidates|generations|lc)["']\s*:"""
    r"""|\{\s*["']content["']\s*:[\s\S]*["']role["']\s*:"""
    r"""|content=['"][\s\S]*additional_kwargs=|\[object Object\])"""
)
_SPEAKER_LINE = re.compile(r"(?:\A|\n)(system|developer|user|assistant|tool): ")
_HUMAN_OR_ASSISTANT = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def parse_logged(value: Any) -> Any:
    """Return the object or list that a text holds, and any other value as it is.

    It may be JSON, JSON that was encoded twice, or what Python prints, as pandas saves it.
    """
    if not isinstance(value, str):
        return value
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if _QUOTED_JSON.match(value):
            return json.loads(json.loads(value))
        if _PYTHON_LITERAL.match(value) and len(value) <= _MAX_LITERAL_LENGTH:
            # Writing it as JSON refuses sets and bytes, and makes lists of tuples.
            return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return parse_if_json(value)


def is_damaged_envelope(text: str) -> bool:
    """Tell whether text that does not parse is messages, cut off or printed as an SDK's objects."""
    return bool(_BEGINS_AS_MESSAGES.match(text) or _PRINTED_OBJECT.match(text))


def split_transcript(text: str) -> list[Json] | None:
    """Split the lines of "system: ..." and "user: ..." into which OpenLIT flattens messages."""
    return _split(text, _SPEAKER_LINE)


def split_dialogue(text: str) -> list[Json] | None:
    """Split the paragraphs of "Human: ..." and "Assistant: ..." of Anthropic's older data sets."""
    return _split(text, _HUMAN_OR_ASSISTANT)


def _split(text: str, speaker: re.Pattern[str]) -> list[Json] | None:
    if not speaker.match(text):
        return None
    _, *pieces = speaker.split(text)
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": openai_role(name), "content": content} for name, content in turns]
