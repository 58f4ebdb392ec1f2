"""Who is in a live test, and in which arm. The hashes are part of the stored format."""

from typing import Any, cast

from learning.types import Conversation, Message, digest

_HASH_DIGITS = 8


def identity_of(user: str, session: str, messages: list[dict[str, Any]]) -> tuple[str, str]:
    """Identify a caller as (user, conversation), of which only one is filled in.

    Without a user or a session, a conversation is known by its first user message.
    """
    if user:
        return user, ""
    if session:
        return "", f"session:{session}"

    # A longer opening than one message would change as the conversation grows.
    first_message = []
    for message in messages:
        if message["role"] == "user":
            first_message.append(cast(Message, message))
            break
    return "", Conversation(first_message).opening


def assign_arm(salt: str, percent: float, identity: tuple[str, str]) -> tuple[str, str | None]:
    """Return a caller's unit key and arm. The arm is None for one who is not enrolled.

    The hash's first digits enrol and its last picks the arm, so a wider test moves nobody.
    """
    unit = digest([salt, *identity])
    position = int(unit[:_HASH_DIGITS], 16)
    if position >= percent / 100 * 16**_HASH_DIGITS:
        return unit, None
    is_odd = int(unit[-1], 16) % 2 == 1
    return unit, "challenger" if is_odd else "champion"
