"""A candidate's system prompt, and how it takes its variables from a request.

The trainer, the gate and the gateway all call `SystemPrompt.applied_to`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from learning.types.conversation import SYSTEM_ROLES, Message, text_of, with_system_prompts

PLACEHOLDER = re.compile(r"\{\{(\w{1,40})\}\}")
"""How a template names a variable, as in `{{user}}`."""

# These bound the work for one request, and the length of the prompt that it gets.
MAX_VARIABLES = 32
MAX_USES_OF_A_VARIABLE = 4

_TEMPLATES_CACHED = 256


def placeholder(name: str) -> str:
    return "{{" + name + "}}"


def tidied(text: str) -> str:
    """Return a text as a browser's form would send it back, but with plain line ends."""
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def opening_messages(messages: Sequence[Message]) -> list[Message]:
    """Return the system messages that come before any other message."""
    return list(takewhile(lambda message: message["role"] in SYSTEM_ROLES, messages))


def opening_text(messages: Sequence[Message]) -> str:
    """Return the opening system messages as one text."""
    texts = [text_of(message) for message in opening_messages(messages)]
    return tidied("\n\n".join(texts))


@dataclass(frozen=True)
class Template:
    """Fixed texts, with a variable between each one and the next."""

    fixed: tuple[str, ...]
    names: tuple[str, ...]

    @property
    def variables(self) -> list[str]:
        """The distinct names, in order."""
        return list(dict.fromkeys(self.names))

    def values_in(self, text: str) -> dict[str, str] | None:
        """Return what a text has in each variable's place, or None if its fixed parts differ.

        This reads the text once, and never backtracks. A value ends where the next fixed part first
        occurs.
        """
        if not self.names:
            return {} if text == self.fixed[0] else None

        text = self._with_stripped_space(text)
        first, *middle, last = self.fixed
        if not text.startswith(first):
            return None

        found = []
        position = len(first)
        end = len(text) - len(last)
        for part in middle:
            start = text.find(part, position, end)
            if start < 0:
                return None
            found.append(text[position:start])
            position = start + len(part)
        if position > end or not text.endswith(last):
            return None
        found.append(text[position:end])

        values: dict[str, str] = {}
        for name, value in zip(self.names, found, strict=True):
            # Otherwise one of a name's two values would be lost.
            if values.setdefault(name, value) != value:
                return None
        return values

    def _with_stripped_space(self, text: str) -> str:
        """Put back the space that went with an empty value at the text's start or end."""
        after_first = self.fixed[1]
        if not self.fixed[0] and after_first.strip() and text.startswith(after_first.lstrip()):
            text = after_first + text.removeprefix(after_first.lstrip())

        before_last = self.fixed[-2]
        if not self.fixed[-1] and before_last.strip() and text.endswith(before_last.rstrip()):
            text = text.removesuffix(before_last.rstrip()) + before_last
        return text

    def filled(self, values: dict[str, str]) -> str:
        """Return the text with these values. Any other placeholder stays as it was written."""
        pieces = [self.fixed[0]]
        for name, part in zip(self.names, self.fixed[1:], strict=True):
            pieces += [values.get(name, placeholder(name)), part]
        return "".join(pieces)


@lru_cache(_TEMPLATES_CACHED)
def parse_template(text: str) -> Template:
    pieces = PLACEHOLDER.split(text)
    return Template(fixed=tuple(pieces[::2]), names=tuple(pieces[1::2]))


@dataclass(frozen=True)
class SystemPrompt:
    """The prompt that a candidate puts in the place of the app's."""

    text: str
    """It is empty where the candidate keeps the app's prompt."""
    app_prompt: str | None = None
    """The template of what the app sends, from which the variables in `text` are read.

    It is empty if `text` has no variables. It is None for a prompt that was stored before prompts
    had any, which is plain text and replaces later system messages too.
    """

    @property
    def variables(self) -> list[str]:
        """The app's variables that this prompt keeps."""
        known = parse_template(self.app_prompt or "").names
        return [name for name in parse_template(self.text).variables if name in known]

    def reads_as(self, other: "SystemPrompt") -> bool:
        """Tell whether both have the same text and variables, whenever they were stored."""
        return self.text == other.text and (self.app_prompt or "") == (other.app_prompt or "")

    def applied_to(self, messages: list[Message]) -> list[Message]:
        """Return a request's messages, with this prompt in the place of the opening system ones.

        A request that does not fit keeps its own prompt, so that nothing in it is lost. Later
        messages change nothing, so a whole conversation gives the same as each of its requests.
        """
        if not self.text:
            return messages
        if self.app_prompt is None:
            return with_system_prompts([self.text], messages)

        values = self._values_in(messages)
        if values is None:
            return messages
        system: Message = {"role": "system", "content": parse_template(self.text).filled(values)}
        return [system, *messages[len(opening_messages(messages)) :]]

    def _values_in(self, messages: Sequence[Message]) -> dict[str, str] | None:
        if not self.app_prompt:
            return {}
        return parse_template(self.app_prompt).values_in(opening_text(messages))
