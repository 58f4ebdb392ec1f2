"""Conversations to token ids and back, the same way in training and in the built-in server."""

import re
from typing import Any

from jinja2 import TemplateError

from learning.conversation import Message, text_of
from learning.errors import UserError


class ChatRenderer:
    def __init__(self, tokenizer: Any, stop_tokens: frozenset[int]) -> None:
        self.tokenizer = tokenizer
        self.stop_tokens = stop_tokens | {tokenizer.eos_token_id}
        added = tokenizer.added_tokens_decoder.values()
        controls = {*tokenizer.all_special_tokens, *(t.content for t in added if t.special)}
        self._control = re.compile("|".join(map(re.escape, sorted(controls))))

    def prompt(self, messages: list[Message]) -> tuple[int, ...]:
        plain = [
            {
                "role": "system" if message["role"] == "developer" else message["role"],
                "content": self._defuse(text_of(message)),
            }
            for message in messages
        ]
        try:
            text = self.tokenizer.apply_chat_template(
                plain, add_generation_prompt=True, tokenize=False
            )
        except TemplateError as error:
            raise UserError(f"The model's chat template refuses these messages: {error}") from error
        return self.encode(text)

    def reply(self, text: str) -> tuple[int, ...]:
        return (*self.encode(self._defuse(text)), self.tokenizer.eos_token_id)

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def text(self, tokens: tuple[int, ...]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def _defuse(self, text: str) -> str:
        """Split control tokens with a zero-width space, so that typed text never opens a turn."""
        return self._control.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)
