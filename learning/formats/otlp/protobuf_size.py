"""Counts the fields of an encoded request, since two bytes decode to a span of about 200.

The protobuf library has no limit of its own on what it allocates.
"""

from google.protobuf.descriptor import Descriptor

_LEAST_FIELD_BYTES = 2
_MAX_VARINT_BYTES = 10
_VARINT = 0
_LENGTH_DELIMITED = 2
_BYTES_BY_WIRE_TYPE = {1: 8, 5: 4}


def has_more_fields(body: bytes, message: Descriptor, limit: int) -> bool:
    """Tell whether a message has more than `limit` fields at all depths, without decoding it."""
    if len(body) <= _LEAST_FIELD_BYTES * limit:
        return False

    # Each message that the position is inside, with where it ends.
    open_messages = [(message, len(body))]
    position = 0
    for _ in range(limit):
        if position >= len(body):
            return False
        while position >= open_messages[-1][1]:
            open_messages.pop()

        tag, position = _read_varint(body, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, position = _read_varint(body, position)
        elif wire_type == _LENGTH_DELIMITED:
            length, position = _read_varint(body, position)
            field = open_messages[-1][0].fields_by_number.get(number % 2**29)
            if field and field.message_type:
                open_messages.append((field.message_type, position + length))
            else:
                position += length
        else:
            position += _BYTES_BY_WIRE_TYPE.get(wire_type, 0)
    return position < len(body)


def _read_varint(body: bytes, position: int) -> tuple[int, int]:
    """Return a number and the position after it. A broken one is left for the decoder to refuse."""
    if position < len(body) and body[position] < 0x80:
        return body[position], position + 1

    number = 0
    for index, byte in enumerate(body[position : position + _MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, position + index + 1
    return 0, len(body)
