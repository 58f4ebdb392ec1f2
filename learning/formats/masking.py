"""Replaces personal data and keys by pseudonyms, so that equal values stay equal."""

import hmac
import json
from collections.abc import Collection
from typing import Any, Literal, get_args

import regex
from google.protobuf.message import Message
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from learning.formats.entries import RawRecord
from learning.formats.personal_data import PATTERNS, find_personal_data, is_phone_field
from learning.types.json_values import dump_json, parse_if_json, storable_text

Kind = Literal["email", "phone", "card", "key"]

_PSEUDONYM_LENGTH = 12
PSEUDONYM = regex.compile(rf"\[(?:{'|'.join(get_args(Kind))})-[a-p]{{{_PSEUDONYM_LENGTH}}}\]")
"""Matches what a masker has put in a value's place."""
# A pseudonym is written in letters alone, so that no pattern matches it.
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")
# In {"phone": {"number": ...}}, it is the outer key that says what the value is.
_GENERIC_KEYS = ("number", "value")


class Masker:
    """Masks some kinds of data in text, in JSON and in records as they were sent.

    Masking twice changes nothing more. A masker with no kinds is false, and changes nothing.
    """

    def __init__(self, kinds: Collection[str], secret: bytes) -> None:
        self._kinds = [kind for kind in PATTERNS if kind in kinds]
        self._secret = secret

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def text(self, text: str) -> str:
        """Mask a text. A data URL, such as an inline image, is left as it is."""
        if not self._kinds:
            return text
        if text.startswith("data:") and ";base64," in text[:100]:
            return text

        # Tool calls and results are JSON inside text, whose escapes would hide what they hold.
        parsed = parse_if_json(text)
        if parsed is not text:
            masked = self.value(parsed)
            if masked == parsed:
                return text
            return storable_text(json.dumps(masked, ensure_ascii=False))

        for kind in self._kinds:
            if matches := find_personal_data(kind, text):
                text = self._replace_matches(kind, text, matches)
        return text

    def value(self, value: Any, name: str = "") -> Any:
        """Mask a JSON value, and the keys of its objects. `name` is the field that holds it."""
        if isinstance(value, dict):
            masked_fields = {}
            for key, item in value.items():
                item_name = name if key in _GENERIC_KEYS else key
                masked_fields[self.text(key)] = self.value(item, item_name)
            return masked_fields
        if isinstance(value, list):
            return [self.value(item, name) for item in value]
        if type(value) not in (str, int):
            return value

        text = str(value)
        if "phone" in self._kinds and is_phone_field(name, text):
            return self._pseudonym("phone", text)
        masked = self.text(text)
        # A number stays a number unless it had to be masked.
        return value if masked == text else masked

    def raw(self, raw: RawRecord) -> RawRecord | None:
        """Mask a record as it was sent. Return None if it cannot be read, and so not masked."""
        if raw.format != "json":
            message_class = ResourceSpans if raw.format == "otlp-span" else ResourceLogs
            message = message_class.FromString(raw.data)
            self._mask_protobuf(message)
            return RawRecord(raw.format, message.SerializeToString())

        try:
            masked = self.value(json.loads(raw.data))
            return RawRecord("json", dump_json(masked))
        except (ValueError, RecursionError):
            return None

    def _mask_protobuf(self, message: Message, name: str = "") -> None:
        """Mask an OTLP message in place. `name` is the attribute that holds it."""
        if isinstance(message, KeyValue):
            name = message.key
        for field, value in message.ListFields():
            if isinstance(value, str) or field.name == "int_value":
                masked = self.value(value, name)
                if masked != value:
                    # A masked number is text.
                    setattr(message, field.name.replace("int_", "string_"), masked)
            elif field.name == "bytes_value":
                message.ClearField(field.name)
            elif isinstance(value, Message):
                self._mask_protobuf(value, name)
            elif field.message_type:
                for item in value:
                    self._mask_protobuf(item, name)

    def _replace_matches(self, kind: str, text: str, matches: list[regex.Match[str]]) -> str:
        """Put a pseudonym in the place of each match."""
        pieces = []
        end = 0
        for match in matches:
            pieces.append(text[end : match.start()])
            pieces.append(self._pseudonym(kind, match[0]))
            end = match.end()
        pieces.append(text[end:])
        return "".join(pieces)

    def _pseudonym(self, kind: str, value: str) -> str:
        """Return the same pseudonym however a value is spelled. It is a stored format."""
        if kind in ("card", "phone"):
            canonical = regex.sub(r"\D", "", value)
        else:
            canonical = value.casefold().replace("%40", "@")

        # The hash has a key, or else trying every phone number would undo it.
        mac = hmac.digest(self._secret, canonical.encode(errors="replace"), "sha256")
        letters = mac.hex()[:_PSEUDONYM_LENGTH].translate(_DIGITS_TO_LETTERS)
        return f"[{kind}-{letters}]"
