"""Decides what each column of a spreadsheet, or each field of flat JSON objects, means."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from learning.errors import UserError
from learning.formats.data_set_columns import with_data_set_columns
from learning.formats.dates import is_date, is_time_of_day
from learning.formats.native import MAX_NAME_LENGTH
from learning.formats.parts import Json
from learning.formats.verdicts import verdict_of
from learning.types.json_values import as_text

MEANINGS = {
    "input": [
        "input",
        "question",
        "prompt",
        "instruction",
        "query",
        "usermessage",
        "userinput",
        "user",
        "human",
        "request",
    ],
    "output": [
        "output",
        "answer",
        "response",
        "reply",
        "completion",
        "assistant",
        "modeloutput",
        "assistantmessage",
    ],
    # Alpaca's second column of input, which follows the instruction in the user's turn.
    "context": [],
    "system": ["system", "systemprompt"],
    "messages": ["messages", "conversation"],
    "verdict": ["verdict", "label", "feedback", "thumbs", "rating"],
    "correction": [
        "correction",
        "corrected",
        "correctedanswer",
        "correctedoutput",
        "correctanswer",
    ],
    "note": ["note", "notes", "comment", "comments"],
    "turn": ["turn"],
    "source": ["labelsource"],
    "id": ["id", "traceid"],
    "timestamp": ["timestamp", "createdat", "datetime"],
    "time_of_day": ["timeofday"],
    "model": ["model", "modelname"],
    "user_id": ["userid"],
    "session_id": ["sessionid", "session", "conversationid"],
    "group": ["group"],
    "tags": ["tags", "tag"],
    "metadata": ["metadata"],
}
"""What a column can mean, and the normalised headers that say so."""

_MEANING_OF = {header: meaning for meaning, headers in MEANINGS.items() for header in headers}
# These headers have the meaning only if no other column has it, and if their cells fit it.
_LOOSE_HEADERS = {
    "timestamp": ("date", "time", "created", "dateandtime", "dateutc", "timeutc", "timestamputc"),
    "time_of_day": ("time", "timeutc"),
    "user_id": ("user", "enduser", "username"),
}
# Beside a column of users' names, such a header is that of the input.
_INPUT_BESIDE_USER = re.compile("(customer|user)?(message|question|query|prompt|text|utterance)")
_MAX_WORDS_IN_NAME = 3
# A wrong guess among several columns with one of these meanings would train on the wrong text.
_NEVER_GUESSED = ("input", "output", "verdict", "correction")
# Without one of these others, a column with the meaning would have no effect.
_NEEDED_BESIDE = {
    "context": ("input",),
    "time_of_day": ("timestamp",),
    "turn": ("messages",),
    "source": ("verdict", "correction"),
}


class AmbiguousColumns(UserError):
    """The reader has to be told which column is which."""


@dataclass(frozen=True)
class Columns:
    """A table's headers, and the meanings that were chosen for them."""

    headers: list[str]
    chosen: dict[str, str]
    """The header of the column that has each meaning."""
    problem: str = ""
    """Why the rows cannot be read until someone chooses the columns. It is empty if they can."""
    is_request_unmet: bool = False
    """Whether the problem is a choice of the user's that cannot be obeyed."""


def normalise_header(header: str) -> str:
    """Return a header in lower case, without its spaces and punctuation."""
    return re.sub(r"[\W_]", "", header.casefold()) or header.strip()


def is_known_header(header: str) -> bool:
    """Tell whether a header suggests a meaning."""
    return normalise_header(header) in _MEANING_OF


def check_meanings(meanings: Iterable[str]) -> None:
    """Raise a UserError unless a column can have each of these meanings."""
    for meaning in meanings:
        if meaning not in MEANINGS:
            raise UserError(f"A column can be {', '.join(MEANINGS)}, but not {meaning}.")


def choose_columns(
    headers: list[str],
    sample: Iterable[Json],
    requested: Mapping[str, str],
) -> Columns:
    """Choose a column for each meaning, by the headers and by a sample of the rows.

    `requested` gives the user's own choice of header for some meanings. An empty header there says
    that no column has that meaning.
    """
    check_meanings(requested)
    requested = with_data_set_columns(headers, requested)
    chosen, unmet = _requested_columns(headers, requested)
    rows = list(sample)

    problems = []
    for meaning in MEANINGS:
        if meaning in requested:
            continue
        free_headers = [header for header in headers if header not in chosen.values()]
        candidates = _candidates_for(meaning, free_headers, rows, chosen, requested)
        if len(candidates) > 1 and meaning in _NEVER_GUESSED:
            problems.append(f"The {meaning} could be {' or '.join(candidates)}.")
        elif candidates:
            chosen[meaning] = candidates[0]

    for meaning, needed in _NEEDED_BESIDE.items():
        if meaning in requested and meaning in chosen and chosen.keys().isdisjoint(needed):
            unmet.append(f"A column for the {meaning} needs one for the {' or '.join(needed)}.")
    problems = unmet + problems
    if not problems and "messages" not in chosen:
        for meaning in ("input", "output"):
            if meaning not in chosen:
                problems.append(f"No column is named as the {meaning}.")
    return Columns(headers, chosen, " ".join(problems), is_request_unmet=bool(unmet))


def _requested_columns(
    headers: list[str],
    requested: Mapping[str, str],
) -> tuple[dict[str, str], list[str]]:
    """Return the columns that the user chose, and a sentence for each that does not exist."""
    by_normalised = {normalise_header(header): header for header in headers}
    chosen = {}
    problems = []
    for meaning, header in requested.items():
        if not header:
            continue
        if header in headers:
            chosen[meaning] = header
        elif normalise_header(header) in by_normalised:
            chosen[meaning] = by_normalised[normalise_header(header)]
        else:
            problems.append(f"There is no column {header}.")
    return chosen, problems


def _candidates_for(
    meaning: str,
    headers: list[str],
    rows: list[Json],
    chosen: dict[str, str],
    requested: Mapping[str, str],
) -> list[str]:
    """Return the headers whose columns could have this meaning."""
    if meaning == "turn" and "messages" not in chosen:
        return []
    if meaning == "time_of_day" and not _holds_days(chosen.get("timestamp"), rows):
        return []
    if meaning == "messages" and _is_pair_requested(chosen, requested):
        return []

    candidates = _named_as(meaning, headers)
    if meaning == "verdict":
        return [header for header in candidates if _holds_verdicts(header, rows, chosen)]
    if meaning == "input":
        # Beside another input, or beside messages, "user" says who asked.
        others = [header for header in candidates if normalise_header(header) != "user"]
        has_messages = "messages" in chosen or "messages" in map(normalise_header, headers)
        if others or has_messages or not candidates:
            return others
        return _input_beside_user(candidates, headers, rows)
    return candidates or _loosely_named_as(meaning, headers, rows)


def _input_beside_user(users: list[str], headers: list[str], rows: list[Json]) -> list[str]:
    """Return the candidates for the input, if only a "user" column is named as one.

    That column may hold what the user said, or else a name beside what they said.
    """
    if _most_words(users[0], rows) > _MAX_WORDS_IN_NAME:
        return users
    unknown = [header for header in headers if not is_known_header(header)]
    named = [header for header in unknown if _INPUT_BESIDE_USER.fullmatch(normalise_header(header))]
    texts = [header for header in unknown if _most_words(header, rows) > _MAX_WORDS_IN_NAME]
    return named or users + texts


def _most_words(header: str, rows: list[Json]) -> int:
    return max((len(as_text(cell).split()) for cell in _cells(header, rows)), default=0)


def _is_pair_requested(chosen: dict[str, str], requested: Mapping[str, str]) -> bool:
    """Tell whether the user's choice says that the conversation is an input and an output."""
    if requested.get("input"):
        return True
    return bool(requested.get("output")) and "input" in chosen


def _named_as(meaning: str, headers: list[str]) -> list[str]:
    return [header for header in headers if _MEANING_OF.get(normalise_header(header)) == meaning]


def _loosely_named_as(meaning: str, headers: list[str], rows: list[Json]) -> list[str]:
    candidates = []
    for name in _LOOSE_HEADERS.get(meaning, ()):
        for header in headers:
            if normalise_header(header) == name and _cells_fit(meaning, _cells(header, rows)):
                candidates.append(header)
    return candidates


def _cells(header: str, rows: list[Json]) -> list[Any]:
    return [row[header] for row in rows if row.get(header) not in (None, "")]


def _cells_fit(meaning: str, cells: list[Any]) -> bool:
    if meaning == "user_id":
        return all(type(cell) in (str, int) and len(str(cell)) <= MAX_NAME_LENGTH for cell in cells)
    fits = is_date if meaning == "timestamp" else is_time_of_day
    return sum(map(fits, cells)) > len(cells) / 2


def _holds_days(header: str | None, rows: list[Json]) -> bool:
    """Tell whether a column has dates without a time of day."""
    if header is None:
        return False
    return not any(re.search(r":|\d{9}", str(cell)) for cell in _cells(header, rows))


def _holds_verdicts(header: str, rows: list[Json], chosen: dict[str, str]) -> bool:
    """Look at a column's values, since a "label" may be a class and a "rating" may be stars."""
    name = normalise_header(header)
    if name == "verdict":
        return True

    values = set()
    for row in rows:
        cell = row.get(header)
        if cell not in (None, ""):
            values.add(as_text(cell).strip())
    if not values:
        return True

    if name == "label" and _occur_as_outputs(values, rows, chosen.get("output", "")):
        return False
    if any(value.isdigit() for value in values):
        return False

    verdicts = [value for value in values if verdict_of(value)]
    if name == "rating":
        return len(verdicts) == len(values)
    return len(verdicts) > len(values) / 2


def _occur_as_outputs(values: set[str], rows: list[Json], output_header: str) -> bool:
    """Tell whether any of the values is also an output, as a classifier's labels are."""
    outputs = set()
    for row in rows:
        output = as_text(row.get(output_header))
        outputs.add(output.strip().casefold())
    return any(value.casefold() in outputs for value in values)
