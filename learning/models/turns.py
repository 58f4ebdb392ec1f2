"""Writes one assistant turn as the chat template does, and finds the token that ends it."""

from dataclasses import dataclass, replace
from functools import cached_property

from learning.models.codec import MARKER, Codec
from learning.models.refusal import TemplateRefusal
from learning.models.template import NEEDLE, QUESTION, SAMPLE_TOOL, ChatTemplate
from learning.types import Message, Reply, RequestSettings
from learning.types.prompt import NO_SETTINGS
from learning.types.tool_calls import ToolCall, call_id

_PLAIN_REPLY = Reply(NEEDLE)
_CALLING_REPLY = Reply(calls=(ToolCall(NEEDLE, {}),))


@dataclass(frozen=True)
class _TurnEnd:
    """How a template ends an assistant turn."""

    token: int
    """The token with which the model ends the turn."""
    text: str
    """What the template writes from the turn's end on, when no turn follows."""


class TurnWriter:
    """Writes a reply as the text and tokens that the model would have to sample.

    It renders the reply after a short question, and not after its own conversation. Templates
    rewrite history once a turn is added, for example by dropping earlier reasoning. So the longer
    conversation need not begin with the prompt that was served.
    """

    def __init__(self, template: ChatTemplate, codec: Codec, known_stops: frozenset[int]) -> None:
        self._template = template
        self._codec = codec
        self._known_stops = known_stops
        self._markers = template.think_markers

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        """Return the tokens that end a turn of text, and a turn of tool calls."""
        return frozenset([self._text_end.token, self._call_end.token])

    def end_token(self, reply: Reply) -> int:
        """Return the token that ends this reply's turn."""
        return self._end_of(reply).token

    def tokens(self, prompt: str, reply: Reply, settings: RequestSettings) -> tuple[int, ...]:
        """Return what the model must write after `prompt` to give `reply`, with the turn's end."""
        text = self.text(prompt, reply, settings)
        context = self._header(settings, with_tools=False) + self._prefill(prompt)
        tokens = self._encode_after(context, text)
        # A template's variables can choose another end, as Llama's builtin_tools does.
        if tokens and tokens[-1] in self._known_stops:
            return tokens
        return (*tokens, self.end_token(reply))

    def text(self, prompt: str, reply: Reply, settings: RequestSettings) -> str:
        """Return the text that must follow `prompt` to give `reply`, without the turn's end."""
        self._check_nothing_is_lost(reply)
        thinking_is_off = self._template.can_think and not self._template.thinks(settings)
        if thinking_is_off or settings.thinking is False:
            reply = replace(reply, reasoning="")

        turn = self._turn(reply, settings)
        turn = turn.removesuffix(self._end_of(reply).text)
        return self._fit_to_prefill(self._prefill(prompt), turn, reply.reasoning)

    def calls(self, *calls: ToolCall) -> str:
        """Return tool calls as the template writes them, with no think block and no turn's end."""
        turn = self._turn(Reply(calls=calls))
        turn = turn.removesuffix(self._call_end.text)
        if self._markers and self._markers.opens(turn):
            _, turn = self._markers.split(turn)
        return turn

    def _encode_after(self, context: str, text: str) -> tuple[int, ...]:
        """Encode text as it is encoded after a prompt.

        Some tokenizers begin a text with a space, which they do not add in the middle of one.
        """
        context_tokens = self._codec.encode(context)
        tokens = self._codec.encode(context + text)
        start = len(context_tokens)
        if tokens[:start] == context_tokens:
            return tokens[start:]
        return self._codec.encode(text)

    def _check_nothing_is_lost(self, reply: Reply) -> None:
        """Raise a TemplateRefusal if the template cannot write all of the reply."""
        if not all(isinstance(call.arguments, dict) for call in reply.calls):
            raise TemplateRefusal("A tool call's arguments are not a JSON object.")
        if not (reply.calls and reply.content):
            return

        if not self._writes_text_beside_calls:
            raise TemplateRefusal(
                "The model's chat template would leave out the text beside a tool call."
            )
        if reply.reasoning and self._template.is_harmony:
            raise TemplateRefusal(
                "The model's chat template cannot write both reasoning and text beside a tool call."
            )

    @cached_property
    def _writes_text_beside_calls(self) -> bool:
        return NEEDLE in self._turn(Reply(NEEDLE, (ToolCall("sew", {}),)))

    def _prefill(self, prompt: str) -> str:
        """Return the think block that the prompt has begun for the model, if it has begun one."""
        return self._markers.prefill(prompt) if self._markers else ""

    def _fit_to_prefill(self, prefill: str, turn: str, reasoning: str) -> str:
        """Fit a turn to the think block that its prompt has opened, or opened and closed."""
        markers = self._markers
        if markers is None:
            return turn

        has_block = markers.opens(turn)
        written_reasoning = ""
        answer = turn
        if has_block:
            written_reasoning, answer = markers.split(turn)

        if markers.end in prefill:
            # The prompt has closed the block, so only the answer is left to write.
            if turn.startswith(prefill):
                return turn.removeprefix(prefill)
            return answer.lstrip()

        if reasoning and not written_reasoning and (has_block or prefill):
            # The template has a place for reasoning, but does not read it from a message.
            written_reasoning = self._template.escape_control_tokens(reasoning.strip())
        elif turn.startswith(prefill):
            return turn.removeprefix(prefill)
        opening = "" if prefill else markers.start
        return opening + written_reasoning + markers.end + answer

    def _header(self, settings: RequestSettings, *, with_tools: bool) -> str:
        """Return the short question's prompt, up to any think block that it ends in."""
        tools = [SAMPLE_TOOL] if with_tools else []
        prompt = self._template.render([QUESTION], tools, settings)
        return prompt.removesuffix(self._prefill(prompt))

    def _turn(self, reply: Reply, settings: RequestSettings = NO_SETTINGS, *later: Message) -> str:
        """Return all that the template writes from the start of the reply on."""
        header = self._header(settings, with_tools=bool(reply.calls))
        messages = [QUESTION, reply.as_message(), *later]
        tools = [SAMPLE_TOOL] if reply.calls else []
        whole = self._template.render(messages, tools, settings, open_turn=False)

        if whole.startswith(header):
            return whole.removeprefix(header)
        if whole.startswith(header.rstrip()):
            return whole.removeprefix(header.rstrip()).lstrip()
        raise TemplateRefusal("The model's chat template does not write a reply after its prompt.")

    def _end_of(self, reply: Reply) -> _TurnEnd:
        return self._call_end if reply.calls else self._text_end

    @cached_property
    def _text_end(self) -> _TurnEnd:
        """Find how a turn of text ends."""
        try:
            tail = _after_needle(self._turn(_PLAIN_REPLY))
            if end := self._closing_in(tail):
                return end
            return _TurnEnd(self._next_turns_opener(_PLAIN_REPLY, QUESTION), text=tail)
        except TemplateRefusal:
            return _TurnEnd(self._codec.tokenizer.eos_token_id, text="")

    @cached_property
    def _call_end(self) -> _TurnEnd:
        """Find how a turn of tool calls ends."""
        if self._template.tool_template:
            return self._text_end

        result: Message = {"role": "tool", "tool_call_id": call_id(0), "content": "?"}
        try:
            tail = _after_needle(self._turn(_CALLING_REPLY))
            # Where nothing closes a turn, a call's last marker is a part of the call.
            closes_turns = MARKER.search(self._text_end.text)
            if closes_turns and (end := self._closing_in(tail)):
                return end
            return _TurnEnd(self._next_turns_opener(_CALLING_REPLY, result), text="")
        except TemplateRefusal:
            return self._text_end

    def _closing_in(self, tail: str) -> _TurnEnd | None:
        """Find the token that closes the turn, in what the template writes after a reply.

        It is the first known stop token there, or else the last marker that is one token.
        """
        last_end = None
        for marker in MARKER.finditer(self._without_epilogue(tail)):
            token = self._codec.id_of(marker[0])
            if token is None:
                continue
            last_end = _TurnEnd(token, text=tail[marker.start() :])
            if token in self._known_stops:
                break
        return last_end

    def _next_turns_opener(self, reply: Reply, following: Message) -> int:
        """Return the token that opens the following message's turn.

        Where nothing closes a turn, as in GLM, the model ends it by opening the next one.
        """
        alone = self._without_epilogue(self._turn(reply))
        followed = self._turn(reply, NO_SETTINGS, following)
        next_turn = _after_needle(followed).removeprefix(_after_needle(alone))

        opener = MARKER.match(next_turn.lstrip())
        token = self._codec.id_of(opener[0]) if opener else None
        if token is None:
            eos_token: int = self._codec.tokenizer.eos_token_id
            return eos_token
        return token

    def _without_epilogue(self, text: str) -> str:
        return text.rstrip().removesuffix(self._epilogue)

    @cached_property
    def _epilogue(self) -> str:
        """Return the EOS token if the template ends a whole conversation with it, like Phi's."""
        eos = self._codec.tokenizer.eos_token or ""
        finished = self._template.render([QUESTION], open_turn=False).rstrip()
        prompt = self._template.render([QUESTION])
        if finished.endswith(eos) and not prompt.startswith(finished):
            return eos
        return ""


def _after_needle(text: str) -> str:
    _, _, after = text.partition(NEEDLE)
    return after
