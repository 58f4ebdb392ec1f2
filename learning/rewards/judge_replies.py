"""Finds the answer in the reply of a judge, simulator or writer, which may reason first."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

from learning.types.finish_reasons import finish_reason_of, ran_out_of_tokens
from learning.types.json_values import parse_if_json
from learning.types.reply import reasoning_of

# A server with no reasoning parser leaves the model's own marks in the text.
_REASONING_START = re.compile(
    r"<(?:seed:)?(?:think|thinking|thought|reasoning)>|\[THINK\]|◁think▷"
    r"|<\|channel\|>analysis|<\|channel>thought"
)
_END_MARKS = (
    r"</(?:seed:)?(?:think|thinking|thought|reasoning)>|\[/THINK\]|◁/think▷"
    r"|<\|channel\|>final(?:[^\n]{0,40}?)<\|message\|>|assistantfinal|<channel\|>"
)
_REASONING_END = re.compile(_END_MARKS)
_REASONING_END_AT_LINE_BREAK = re.compile(rf"^(?:{_END_MARKS})|(?:{_END_MARKS})$", re.MULTILINE)
_OBJECT_START = re.compile(r'\{\s*"')
_REASONING_PARTS = ("thinking", "reasoning")


@dataclass(frozen=True)
class JudgeReply:
    """What a model answered, without its reasoning, and whether it finished."""

    answer: str
    has_reasoning: bool
    is_cut_off: bool
    refusal: str
    """Why the model or its provider withheld the answer, if either did."""

    @classmethod
    def of(cls, response: dict[str, Any]) -> Self:
        """Read the first choice of a chat completion."""
        choice = response["choices"][0]
        message = choice["message"]
        text = _text_of(message.get("content")).strip()
        answer = without_reasoning(text)
        has_reasoning = answer != text or _reasons_apart(message, response.get("usage"))

        refusal = str(message.get("refusal") or "")
        if finish_reason_of(choice) == "content_filter":
            refusal = refusal or "The provider's content filter stopped it."

        # Not every server gives a finish reason for reasoning that was cut off.
        is_cut_off = ran_out_of_tokens(choice) or (has_reasoning and not answer)
        return cls(
            answer=answer,
            # Reasoning that is hidden shows only as tokens that gave no text.
            has_reasoning=has_reasoning or (is_cut_off and not answer),
            is_cut_off=is_cut_off and not refusal,
            refusal=refusal,
        )


def _text_of(content: Any) -> str:
    """Return the text of a message's content, which may be a list of parts."""
    if not isinstance(content, list):
        return str(content or "")
    parts = [part for part in content if isinstance(part, dict)]
    return "".join(
        str(part.get("text") or "") for part in parts if part.get("type") not in _REASONING_PARTS
    )


def _reasons_apart(message: Any, usage: Any) -> bool:
    """Tell whether a reply has reasoning outside its text: in a field, in a part, or hidden."""
    if reasoning_of(message):
        return True

    content = message.get("content")
    for part in content if isinstance(content, list) else []:
        if isinstance(part, dict) and part.get("type") in _REASONING_PARTS:
            return True

    details = usage.get("completion_tokens_details") if isinstance(usage, dict) else None
    return isinstance(details, dict) and bool(details.get("reasoning_tokens"))


def without_reasoning(text: str) -> str:
    """Return what follows the reasoning with which a text begins, or the whole text if it has none.

    The opening mark may be missing, since some chat templates end the prompt with it.
    """
    # A mark that is only quoted usually stands inside a line.
    end = _REASONING_END_AT_LINE_BREAK.search(text) or _REASONING_END.search(text)
    if _REASONING_START.match(text):
        return text[end.end() :].strip() if end else ""
    if end is None:
        return text

    is_answer_already = text.startswith("```") or not isinstance(parse_if_json(text), str)
    mentions_both_marks = _REASONING_START.search(text, 0, end.start())
    if is_answer_already or mentions_both_marks:
        return text
    return text[end.end() :].strip()


def parse_json_object(answer: str) -> Any:
    """Parse the JSON object in an answer, whatever text is around it.

    Raise ValueError if it has none, or several that differ, since either could be the one meant.
    """
    decoder = json.JSONDecoder()
    objects = []
    position = 0
    while start := _OBJECT_START.search(answer, position):
        try:
            found, position = decoder.raw_decode(answer, start.start())
        except json.JSONDecodeError as error:
            # An object that is broken off must not give way to one that it holds or quotes.
            if not _is_placeholder(answer, error.pos):
                raise
            position = error.pos
        else:
            objects.append(found)

    if not objects or any(other != objects[0] for other in objects):
        raise ValueError("The answer does not hold exactly one JSON object.")
    return objects[0]


def _is_placeholder(text: str, position: int) -> bool:
    """Tell whether JSON broke where prose about it has a blank, as in `{"choice": ...}`."""
    return text.startswith(("...", "…", "<"), position)
