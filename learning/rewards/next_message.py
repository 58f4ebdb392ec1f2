"""Asks a judge what a user's next message shows about the reply before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile
from typing import Any

from learning.clients.inference import InferenceError
from learning.rewards.judge_client import Judge, build_request, choice_in, choice_schema
from learning.rewards.judge_replies import parse_json_object
from learning.rewards.truncation import cut_middle, shorten_to_fit, simplify_message
from learning.types import Conversation, Message, text_of

_MESSAGES_OF_CONTEXT = 6
_LONGEST_TEXT = 4000


class Reaction(StrEnum):
    """How a user took a reply."""

    COMPLAINT = "complaint"
    REPEAT = "repeat"
    THANKS = "thanks"
    NEUTRAL = "neutral"


@dataclass(frozen=True)
class AnsweredReply:
    """A reply after which the user wrote again."""

    turn: int
    context: list[Message]
    """The last few things that the user and the assistant said before it."""
    reply: str
    next_message: str


def answered_replies(conversation: Conversation) -> list[AnsweredReply]:
    """Return each reply that a user's text follows. Several messages in a row count as one."""
    messages = conversation.messages
    said: list[Message] = []
    replies = []
    for position, message in enumerate(messages):
        # What follows a tool call is its result, even where an app sends that as the user.
        if message["role"] == "assistant" and not message.get("tool_calls"):
            next_message = _user_text_after(messages, position)
            if next_message:
                context = said[-_MESSAGES_OF_CONTEXT:]
                replies.append(AnsweredReply(position, context, text_of(message), next_message))
        if message["role"] in ("user", "assistant") and text_of(message):
            said.append(message)
    return replies


def _user_text_after(messages: Sequence[Message], turn: int) -> str:
    """Return what the user wrote before the next reply. An app may put instructions in between."""
    later = (messages[position] for position in range(turn + 1, len(messages)))
    between = takewhile(lambda message: message["role"] != "assistant", later)
    return "\n".join(text_of(message) for message in between if message["role"] == "user").strip()


def read_reactions(
    judge: Judge, replies: Sequence[AnsweredReply]
) -> list[Reaction | InferenceError]:
    """Return the user's reaction to each reply, with one request for each.

    A request holds nothing that came later, so a conversation that grows is answered from the
    cache up to its new messages.
    """
    requests = [_request(reply, judge.max_characters) for reply in replies]
    return judge.ask(requests, lambda _, answer: Reaction(choice_in(parse_json_object(answer))))


def _request(reply: AnsweredReply, max_characters: int) -> dict[str, Any]:
    case = {
        "conversation": [simplify_message(message) for message in reply.context],
        "reply": cut_middle(reply.reply, _LONGEST_TEXT),
        "next_message": cut_middle(reply.next_message, _LONGEST_TEXT),
    }
    shortened, _ = shorten_to_fit(case, max_characters)
    choices = [reaction.value for reaction in Reaction]
    return build_request("next_message_prompt.txt", {}, shortened, choice_schema(choices))
