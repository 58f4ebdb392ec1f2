"""Who is in a live test, and in which arm. The hashes are part of the stored format."""

from typing import Any, cast

from learning.types import Conversation, Message, digest


def identity_of(user: str, session: str, messages: list[dict[str, Any]]) -> tuple[str, str]:
    if user or session:
        return user, "" if user else f"session:{session}"
    # The first message alone, since a longer opening changes as the conversation grows.
    first = next(([message] for message in messages if message["role"] == "user"), [])
    return "", Conversation(cast(list[Message], first)).opening


def assign(salt: str, percent: float, identity: tuple[str, str]) -> tuple[str, str | None]:
    """The unit and, if it is enrolled, its arm, which does not depend on `percent`."""
    unit = digest([salt, *identity])
    if int(unit[:8], 16) >= percent / 100 * 16**8:
        return unit, None
    return unit, "challenger" if int(unit[-1], 16) % 2 else "champion"
