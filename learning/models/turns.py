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
    token: int
    written: str
    """What the template writes from the turn's end on, when no turn follows."""


class TurnWriter:
    """It writes a turn after a short question, and not after the turn's own conversation.

    Templates rewrite history once a turn is added, for example by dropping earlier reasoning. So
    the longer conversation need not begin with the prompt that was served.
    """

    def __init__(self, template: ChatTemplate, codec: Codec, known_stops: frozenset[int]) -> None:
        self._template = template
        self._codec = codec
        self._known_stops = known_stops
        self._markers = template.think_markers

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        return frozenset([self._text_end.token, self._call_end.token])

    def end_token(self, reply: Reply) -> int:
        return self._end_of(reply).token

    def tokens(self, prompt: str, reply: Reply, settings: RequestSettings) -> tuple[int, ...]:
        """Return what the model must write after `prompt` to give `reply`, with the turn's end."""
        text = self.text(prompt, reply, settings)
        # Some tokenizers begin a text with a space, which they do not after a prompt.
        context = self._header(settings, with_tools=False) + self._prefill(prompt)
        before = self._codec.encode(context)
        tokens = self._codec.encode(context + text)
        if tokens[: len(before)] == before:
            tokens = tokens[len(before) :]
        else:
            tokens = self._codec.encode(text)
        # A template's variables can choose another end, as Llama's builtin_tools does.
        if tokens and tokens[-1] in self._known_stops:
            return tokens
        return (*tokens, self.end_token(reply))

    def text(self, prompt: str, reply: Reply, settings: RequestSettings) -> str:
        """Return the same as text, without the turn's end."""
        self._refuse_losses(reply)
        is_off = self._template.can_think and not self._template.thinks(settings)
        if is_off or settings.thinking is False:
            reply = replace(reply, reasoning="")
        turn = self._turn(reply, settings).removesuffix(self._end_of(reply).written)
        return self._continuing(self._prefill(prompt), turn, reply.reasoning)

    def calls(self, *calls: ToolCall) -> str:
        """Return tool calls as the template writes them, with no think block and no turn's end."""
        turn = self._turn(Reply(calls=calls)).removesuffix(self._call_end.written)
        if self._markers and self._markers.opens(turn):
            _, turn = self._markers.split(turn)
        return turn

    def _refuse_losses(self, reply: Reply) -> None:
        if not all(isinstance(call.arguments, dict) for call in reply.calls):
            raise TemplateRefusal("A tool call's arguments are not a JSON object.")
        if reply.calls and reply.content:
            if not self._writes_text_beside_calls:
                raise TemplateRefusal(
                    "The model's chat template would leave out the text beside a tool call."
                )
            if reply.reasoning and self._template.is_harmony:
                raise TemplateRefusal(
                    "The model's chat template cannot write both reasoning and text beside a "
                    "tool call."
                )

    @cached_property
    def _writes_text_beside_calls(self) -> bool:
        return NEEDLE in self._turn(Reply(NEEDLE, (ToolCall("sew", {}),)))

    def _prefill(self, prompt: str) -> str:
        return self._markers.prefill(prompt) if self._markers else ""

    def _continuing(self, prefill: str, turn: str, reasoning: str) -> str:
        """Fit a turn to the think block that its prompt has opened, or opened and closed."""
        markers = self._markers
        if markers is None:
            return turn
        has_block = markers.opens(turn)
        written_reasoning, answer = markers.split(turn) if has_block else ("", turn)
        if markers.end in prefill:
            return turn.removeprefix(prefill) if turn.startswith(prefill) else answer.lstrip()

        if reasoning and not written_reasoning and (has_block or prefill):
            # The template has a place for reasoning, but does not read it from a message.
            written_reasoning = self._template.defused(reasoning.strip())
        elif turn.startswith(prefill):
            return turn.removeprefix(prefill)
        opening = "" if prefill else markers.start
        return opening + written_reasoning + markers.end + answer

    def _header(self, settings: RequestSettings, *, with_tools: bool) -> str:
        """Return the short question's prompt, up to any think block that it ends in."""
        prompt = self._template.render([QUESTION], [SAMPLE_TOOL] if with_tools else [], settings)
        return prompt.removesuffix(self._prefill(prompt))

    def _turn(self, reply: Reply, settings: RequestSettings = NO_SETTINGS, *later: Message) -> str:
        """Return all that the template writes from the start of the reply on."""
        header = self._header(settings, with_tools=bool(reply.calls))
        whole = self._template.render(
            [QUESTION, reply.as_message(), *later],
            [SAMPLE_TOOL] if reply.calls else [],
            settings,
            open_turn=False,
        )
        if whole.startswith(header):
            return whole.removeprefix(header)
        if whole.startswith(header.rstrip()):
            return whole.removeprefix(header.rstrip()).lstrip()
        raise TemplateRefusal("The model's chat template does not write a reply after its prompt.")

    def _end_of(self, reply: Reply) -> _TurnEnd:
        return self._call_end if reply.calls else self._text_end

    @cached_property
    def _text_end(self) -> _TurnEnd:
        try:
            tail = self._turn(_PLAIN_REPLY).partition(NEEDLE)[2]
            return self._closing(tail) or self._next_opening(_PLAIN_REPLY, QUESTION, tail)
        except TemplateRefusal:
            return _TurnEnd(self._codec.tokenizer.eos_token_id, "")

    @cached_property
    def _call_end(self) -> _TurnEnd:
        if self._template.tool_template:
            return self._text_end
        result: Message = {"role": "tool", "tool_call_id": call_id(0), "content": "?"}
        try:
            tail = self._turn(_CALLING_REPLY).partition(NEEDLE)[2]
            # Where nothing closes a turn, a call's last marker is a part of the call.
            closes_turns = MARKER.search(self._text_end.written)
            closing = self._closing(tail) if closes_turns else None
            return closing or self._next_opening(_CALLING_REPLY, result, "")
        except TemplateRefusal:
            return self._text_end

    def _closing(self, tail: str) -> _TurnEnd | None:
        """Find the token that closes the turn, in the last of what the template writes."""
        turn = tail.rstrip().removesuffix(self._epilogue)
        ends = [
            _TurnEnd(token, tail[marker.start() :])
            for marker in MARKER.finditer(turn)
            if (token := self._codec.id_of(marker[0])) is not None
        ]
        known = [end for end in ends if end.token in self._known_stops]
        if known:
            return known[0]
        return ends[-1] if ends else None

    def _next_opening(self, reply: Reply, following: Message, written: str) -> _TurnEnd:
        """Where nothing closes a turn, as in GLM, the model ends it by opening the next one."""
        turn = self._turn(reply).rstrip().removesuffix(self._epilogue)
        longer = self._turn(reply, NO_SETTINGS, following)
        rest = longer.partition(NEEDLE)[2].removeprefix(turn.partition(NEEDLE)[2])
        opening = MARKER.match(rest.lstrip())
        token = self._codec.id_of(opening[0]) if opening else None
        return _TurnEnd(self._codec.tokenizer.eos_token_id if token is None else token, written)

    @cached_property
    def _epilogue(self) -> str:
        """The EOS token, where the template adds it to a finished conversation, as Phi's does."""
        eos = self._codec.tokenizer.eos_token or ""
        finished = self._template.render([QUESTION], open_turn=False).rstrip()
        is_added = not self._template.render([QUESTION]).startswith(finished)
        return eos if is_added and finished.endswith(eos) else ""
