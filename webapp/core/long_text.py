"""Cuts off text that is too long for a page."""

MAX_SHOWN_CHARACTERS = 200_000


def is_shown_whole(text: str) -> bool:
    """Say whether a page shows all of a text. Only then may a form send it back."""
    return len(text) <= MAX_SHOWN_CHARACTERS


def shortened(value: object) -> str:
    """Return as much of a text as a page shows, and then say how much is left out."""
    text = str(value)
    if is_shown_whole(text):
        return text
    left_out = len(text) - MAX_SHOWN_CHARACTERS
    notice = f"[{left_out:,} more characters are not shown. An export has them all.]"
    return f"{text[:MAX_SHOWN_CHARACTERS]}\n\n{notice}"
