"""Replaces personal data and keys by pseudonyms, so that equal values stay equal."""

import hmac
import json
import re
from collections.abc import Collection
from typing import Any, Literal

import regex
from google.protobuf.message import Message
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from learning.formats.entries import Raw
from learning.types.json_values import dump_json, storable_text, unwrap

Kind = Literal["email", "phone", "card", "key"]
# A value may follow a written-out line break, as in a Python repr.
_ESCAPE = r"(?<=\\[nrt])"
_START = rf"(?:{_ESCAPE}|(?<![0-9A-Za-z_+]|[0-9A-Za-z]-|\d\.))"
_END = r"(?![0-9A-Za-z_]|[.-]\d|-[0-9a-f]{4})"
# Not scripts that are written without spaces, where the address would take the whole sentence.
_LETTER = r"\p{Latin}\p{Cyrillic}\p{Greek}"
_LOCAL = rf"[{_LETTER}0-9_.+-]"
# Each is one character long, so positions stay.
_PLAIN = str.maketrans("\u00a0\u2009\u202f\u2010\u2011\u2012\u2013", "   ----")
_KEYS = (
    r"(?:[spr]k[-_]|tw_|hf_|gh[opsur]_|github_pat_|glpat-|xox[abeprs]-|AIza)[\w-]{20,}+",
    r"A[KS]IA[0-9A-Z]{16}",
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
    r"(?<=Bearer )[\w.~+/=-]{20,}+",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
)
_CARDS = (r"\d{13,19}", r"\d{4}(?:[ -]\d{4}){3}", r"\d{4}[ -]\d{6}[ -]\d{4,5}")
_PHONES = (
    r"\+\d(?:[ .()-]{0,2}\d){7,14}",
    r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}",
    r"\(?0\d{1,4}\)?[ -](?:\d{3,4}[ -]?\d{3,4}|\d\d(?:[ .-]\d\d){3})",
    # Bare digits may as well be an order's number.
    r"(?=\d{7})(?<=(?i:phone|mobile|\btel\b|\bcall me|\btext me)[^\d\n]{0,16})\d{7,15}",
)
# In this order, since a key or a card can hold what looks like a phone number.
_PATTERNS: dict[Kind, regex.Pattern[str]] = {
    "key": regex.compile(rf"(?:{_ESCAPE}|(?<![\w-]))(?:{'|'.join(_KEYS)})", regex.ASCII),
    "email": regex.compile(
        rf"(?:{_ESCAPE}|(?<!{_LOCAL})(?!(?<=\\)[nrt])){_LOCAL}++(?:@|%40)"
        rf"(?:[{_LETTER}0-9-]++\.){{1,8}}[{_LETTER}]{{2,}}"
    ),
    "card": regex.compile(rf"{_START}(?=[2-6])(?:{'|'.join(_CARDS)}){_END}"),
    "phone": regex.compile(rf"{_START}(?:{'|'.join(_PHONES)}){_END}"),
}
# Most text has nothing to mask, which these show many times faster.
_DIGITS = re.compile(r"\d[\d ().-]{6}")
_HINTS: dict[Kind, re.Pattern[str]] = {
    "key": re.compile(r"[-_]|AIza|A[KS]IA|eyJ|Bearer "),
    "email": re.compile("@|%40"),
    "card": _DIGITS,
    "phone": _DIGITS,
}
_NAMED_PHONE = regex.compile(r"(?i)(phone|mobile|(?<![a-z])tel)s?([ ._-]?(number|no)s?)?$")
_NUMBER = regex.compile(r"[+(]?\d[\d ().-]{6,20}")
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def _passes_luhn(number: str) -> bool:
    digits = [it for it in number if it.isdecimal()]
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(it // 10 + it % 10 for it in doubled) % 10 == 0


class Masker:
    """Masking twice changes nothing more. With no kinds it is false, and changes nothing."""

    def __init__(self, kinds: Collection[str], secret: bytes) -> None:
        self._kinds = [pattern for pattern in _PATTERNS if pattern in kinds]
        self._secret = secret

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def text(self, text: str) -> str:
        if not self or (text.startswith("data:") and ";base64," in text[:100]):
            return text
        # Escapes would hide what tool calls and results hold.
        if (inner := unwrap(text)) is not text:
            masked = self.value(inner)
            return (
                text if masked == inner else storable_text(json.dumps(masked, ensure_ascii=False))
            )
        for kind in self._kinds:
            text = self._replace(kind, text)
        return text

    def value(self, value: Any, name: str = "") -> Any:
        """Of JSON. `name` is the field that holds it."""
        if isinstance(value, dict):
            return {
                self.text(key): self.value(it, name if key in ("number", "value") else key)
                for key, it in value.items()
            }
        if isinstance(value, list):
            return [self.value(it, name) for it in value]
        if type(value) not in (str, int):
            return value
        text = str(value)
        if "phone" in self._kinds and _NUMBER.fullmatch(text) and _NAMED_PHONE.search(name):
            return self._pseudonym("phone", text)
        return value if (masked := self.text(text)) == text else masked

    def raw(self, raw: Raw) -> Raw | None:
        """None where it cannot be read, and so cannot be masked."""
        if raw.format != "json":
            kind = ResourceSpans if raw.format == "otlp-span" else ResourceLogs
            self._message(message := kind.FromString(raw.data))
            return Raw(raw.format, message.SerializeToString())
        try:
            return Raw("json", dump_json(self.value(json.loads(raw.data))))
        except (ValueError, RecursionError):
            return None

    def _message(self, message: Message, name: str = "") -> None:
        name = message.key if isinstance(message, KeyValue) else name
        for field, value in message.ListFields():
            if isinstance(value, str) or field.name == "int_value":
                if (masked := self.value(value, name)) != value:
                    setattr(message, field.name.replace("int_", "string_"), masked)
            elif field.name == "bytes_value":
                message.ClearField(field.name)
            elif field.message_type:
                for inner in [value] if isinstance(value, Message) else value:
                    self._message(inner, name)

    def _replace(self, kind: Kind, text: str) -> str:
        plain = text if text.isascii() else text.translate(_PLAIN)
        pieces = []
        done = 0
        if not _HINTS[kind].search(plain):
            return text
        # Overlapping, since a card can begin inside digits that fail its check.
        for found in _PATTERNS[kind].finditer(plain, overlapped=kind == "card"):
            if found.start() >= done and (kind != "card" or _passes_luhn(found[0])):
                pieces += [text[done : found.start()], self._pseudonym(kind, found[0])]
                done = found.end()
        return "".join(pieces) + text[done:]

    def _pseudonym(self, kind: Kind, found: str) -> str:
        numeric = kind in ("card", "phone")
        plain = regex.sub(r"\D", "", found) if numeric else found.casefold().replace("%40", "@")
        # Keyed, or trying every phone number would undo it. Letters match no pattern.
        mac = hmac.digest(self._secret, plain.encode(errors="replace"), "sha256")
        return f"[{kind}-{mac.hex()[:12].translate(_LETTERS)}]"
