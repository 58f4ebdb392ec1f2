"""Lists what today's release has lost or changed of an earlier one. Additions are allowed."""

import csv
import io
import json
import math

JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def changed_values(then, now, path=""):
    """Yield each place where `now` lacks a value of `then`, or has another."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            if key in now:
                yield from changed_values(then[key], now[key], f"{path} > {key}")
            else:
                yield f"{path} > {key} is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from changed_values(*pair, f"{path} > {index}")
    elif not is_same_value(then, now):
        yield f"{path} was {then!r:.300} and is {now!r:.300}"


def is_same_value(then, now):
    if JSON_TYPES[type(then)] != JSON_TYPES[type(now)]:
        return False
    if isinstance(then, float):
        return math.isclose(then, now, rel_tol=1e-6, abs_tol=1e-9)
    # A typed client that reads a count refuses 3.0.
    return type(then) is type(now) and then == now


def types_in(value, path=""):
    """Yield every key in a JSON value, and the type of each that is not null."""
    yield path
    if value is not None:
        yield f"{path} as {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from types_in(inner, f"{path} > {key}")
    elif isinstance(value, list):
        for inner in value:
            yield from types_in(inner, f"{path} > items")


def lost_types(then, now, path=""):
    lost = set(types_in(then, path)) - set(types_in(now, path))
    return [f"{name} is gone" for name in sorted(lost)]


def narrowed_inputs(then, now):
    """Yield each route, command, field or flag that is gone, or that accepts less than it did.

    Both sides are flat: the name of a field is its parent's, then " > ", then its own.
    """
    for name, old in then.items():
        if name not in now:
            if parent_of(name) in now or not parent_of(name):
                yield f"{name} is gone"
            continue
        for aspect, old_value in old.items():
            new_value = now[name].get(aspect)
            if is_narrower(aspect, old_value, new_value):
                yield f"{name}: {aspect} was {old_value!r} and is {new_value!r}"
    for name, new in now.items():
        if name not in then and new.get("required") and parent_of(name) in then:
            yield f"{name} is new and required"


def parent_of(name):
    return name.rpartition(" > ")[0]


def is_narrower(aspect, old, new):
    match aspect:
        case "required":
            return new and not old
        case "repeats":
            return old and not new
        case "choices":
            return new is not None and (old is None or not set(old) <= set(new))
        case "minimum":
            return new is not None and (old is None or new > old)
        case "maximum":
            return new is not None and (old is None or new < old)
        case _:
            return old != new


def with_parsed_output(value):
    """Replace the text of each export by its records, so that these may gain fields."""
    if not isinstance(value, dict):
        return value
    parsed = {key: with_parsed_output(inner) for key, inner in value.items()}
    if isinstance(text := value.get("output"), str):
        if text.startswith("{"):
            parsed["output"] = [json.loads(line) for line in text.splitlines()]
        elif "\n" in text:
            parsed["output"] = list(csv.DictReader(io.StringIO(text)))
    return parsed
