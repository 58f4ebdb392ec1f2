"""Turns tasks and examples into token ids, at the moment when they are needed.

Holding every prompt's ids would take memory in proportion to the square of a conversation's turns.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from learning.backends.protocol import TokenisedExample
from learning.models.chat import ChatRenderer, TemplateRefusal
from learning.training.groups import TokenisedTask
from learning.training.schema_order import in_schema_order
from learning.types import Message, Prompt, Reply, SftExample, Task

_SHORTEST_PROMPT: list[Message] = [{"role": "user", "content": "?"}]


@dataclass(frozen=True)
class Tokeniser:
    """A model's chat template, with a run's setting for thinking."""

    chat: ChatRenderer
    thinking: bool | None
    """The candidate's setting, which applies where a request has none of its own."""

    def prompt(self, prompt: Prompt) -> tuple[int, ...]:
        """Return the prompt's ids, as a server would render them."""
        prompt = prompt.with_thinking(self.thinking)
        return self.chat.prompt(prompt.messages, prompt.tools, prompt.settings)

    def reply(self, prompt: Prompt, reply: Reply) -> tuple[int, ...]:
        """Return the reply's ids without rendering its prompt, which is quick and nearly exact."""
        settings = prompt.settings.with_thinking(self.thinking)
        _, reply_tokens = self.chat.example(_SHORTEST_PROMPT, (), reply, settings)
        return reply_tokens

    def example(self, prompt: Prompt, reply: Reply) -> TokenisedExample:
        """Return the exact ids of a prompt and its reply, to train on."""
        prompt = prompt.with_thinking(self.thinking)
        reply = in_schema_order(reply, prompt.settings.json_schema)
        prompt_tokens, reply_tokens = self.chat.example(
            prompt.messages, prompt.tools, reply, prompt.settings
        )
        return TokenisedExample(prompt_tokens, reply_tokens)

    def tasks(self, tasks: Iterable[Task]) -> list[TokenisedTask]:
        """Tokenise the tasks that the template accepts.

        `PromptFilter` has already left out the others, except where a template refuses single
        turns of a conversation.
        """
        tokenised = []
        for task in tasks:
            with suppress(TemplateRefusal):
                task = replace(task, prompt=task.prompt.with_thinking(self.thinking))
                tokenised.append(TokenisedTask(task, self.prompt(task.prompt)))
        return tokenised

    def examples(self, examples: Iterable[SftExample]) -> list[TokenisedExample]:
        """Tokenise the examples that the template accepts."""
        tokenised = []
        for example in examples:
            with suppress(TemplateRefusal):
                tokenised.append(self.example(example.prompt, example.reply))
        return tokenised
