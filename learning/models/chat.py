"""Conversations to token ids and back, the same way in training and in the built-in server."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from learning.models.codec import Codec
from learning.models.parser import ReplyParser, may_call
from learning.models.refusal import TemplateRefusal
from learning.models.template import ChatTemplate
from learning.models.turns import TurnWriter
from learning.types import Message, Reply, RequestSettings
from learning.types.prompt import NO_SETTINGS

__all__ = ["ChatRenderer", "TemplateRefusal"]


class ChatRenderer:
    """Renders prompts and SFT examples for one model, and parses what it samples.

    It is given the stop tokens of the model's generation_config.
    """

    def __init__(self, tokenizer: Any, stop_tokens: frozenset[int]) -> None:
        self.tokenizer = tokenizer
        self.codec = Codec(tokenizer)
        self.template = ChatTemplate(self.codec)
        configured_stops = stop_tokens | {tokenizer.eos_token_id}
        self.turns = TurnWriter(self.template, self.codec, configured_stops)
        self.parser = ReplyParser(self.template, self.codec, self.turns)
        self.stop_tokens: frozenset[int] = (configured_stops | self.turns.end_tokens) - {None}
        """The tokens that end a reply: the configured ones, and those that end a turn."""

    @property
    def can_think(self) -> bool:
        """Tell whether `enable_thinking` changes what the template writes."""
        return self.template.can_think

    @property
    def always_reasons(self) -> bool:
        """Tell whether the model reasons whatever the request says."""
        return self.template.always_reasons

    @property
    def tool_template(self) -> str | None:
        """Return the template for conversations with tools, if the model's own ignores them."""
        return self.template.tool_template

    def thinks(self, settings: RequestSettings = NO_SETTINGS) -> bool:
        """Tell whether the model is to reason before it answers a request with these settings."""
        return self.template.thinks(settings)

    def prompt(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any] = (),
        settings: RequestSettings = NO_SETTINGS,
    ) -> tuple[int, ...]:
        """Return the token ids that vLLM makes of this request, or raise `TemplateRefusal`."""
        text = self._prompt_text(messages, tools, settings)
        return self.codec.encode_prompt(text)

    def example(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any],
        reply: Reply,
        settings: RequestSettings = NO_SETTINGS,
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the prompt's ids, and the ids that the model must write after it to give `reply`.

        They end in the token that ends the turn. It raises `TemplateRefusal` as `prompt` does.
        """
        prompt = self._prompt_text(messages, tools, settings)
        prompt_tokens = self.codec.encode_prompt(prompt)
        reply_tokens = self.turns.tokens(prompt, reply, settings)
        return prompt_tokens, reply_tokens

    def parse(
        self,
        prompt: tuple[int, ...],
        tokens: tuple[int, ...],
        tools: Sequence[Any] = (),
        settings: RequestSettings = NO_SETTINGS,
    ) -> Reply:
        """Split the tokens that were sampled after `prompt` into reasoning, content and calls."""
        text = self.codec.decode(tokens, self.hidden_tokens)
        return self.parser.parse(prompt, text, tools, settings)

    def parse_unfinished(
        self,
        prompt: tuple[int, ...],
        tokens: tuple[int, ...],
        tools: Sequence[Any] = (),
        settings: RequestSettings = NO_SETTINGS,
    ) -> Reply:
        """Return as much reasoning and content as a stream can send without taking any back."""
        text = self.codec.decode(tokens, self.hidden_tokens)
        return self.parser.parse_unfinished(prompt, text, tools, settings)

    @cached_property
    def hidden_tokens(self) -> frozenset[int]:
        """Return the tokens that are no part of a reply's text."""
        return self.stop_tokens | self.parser.hidden_tokens

    def encode(self, text: str) -> tuple[int, ...]:
        """Return the token ids of a text, with no template and no special tokens added."""
        return self.codec.encode(text)

    def text(self, tokens: tuple[int, ...]) -> str:
        """Return the tokens' text, without special tokens and turn ends."""
        visible = [token for token in tokens if token not in self.stop_tokens]
        return str(self.tokenizer.decode(visible, skip_special_tokens=True))

    def _prompt_text(
        self, messages: Sequence[Message], tools: Sequence[Any], settings: RequestSettings
    ) -> str:
        """Render a request, but refuse one whose tool calls could not be read back."""
        if may_call(tools, settings):
            self.parser.check_reads_calls()
        return self.template.render(messages, tools, settings)
