"""Decides what each column of a spreadsheet, or each field of flat JSON objects, means."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from learning.errors import UserError
from learning.formats.data_set_columns import with_data_set_columns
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
    "model": ["model", "modelname"],
    "user_id": ["userid"],
    "session_id": ["sessionid", "session", "conversationid"],
    "group": ["group"],
    "tags": ["tags", "tag"],
    "metadata": ["metadata"],
}
"""What a column can mean, and the normalised headers that say so."""

_MEANING_OF = {header: meaning for meaning, headers in MEANINGS.items() for header in headers}
# A wrong guess among several columns with one of these meanings would train on the wrong text.
_NEVER_GUESSED = ("input", "output", "verdict", "correction")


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


def normalise_header(header: str) -> str:
    """Return a header in lower case, without its spaces and punctuation."""
    return re.sub(r"[\W_]", "", header.casefold()) or header.strip()


def is_known_header(header: str) -> bool:
    """Tell whether a header suggests a meaning."""
    return normalise_header(header) in _MEANING_OF


def choose_columns(
    headers: list[str],
    sample: Iterable[Json],
    requested: Mapping[str, str],
) -> Columns:
    """Choose a column for each meaning, by the headers and by a sample of the rows.

    `requested` gives the user's own choice of header for some meanings. An empty header there says
    that no column has that meaning.
    """
    requested = with_data_set_columns(headers, requested)
    chosen, problems = _requested_columns(headers, requested)
    free_headers = [header for header in headers if header not in chosen.values()]
    rows = list(sample)

    for meaning in MEANINGS:
        if meaning in requested:
            continue
        candidates = _candidates_for(meaning, free_headers, rows, chosen)
        if len(candidates) > 1 and meaning in _NEVER_GUESSED:
            problems.append(f"The {meaning} could be {' or '.join(candidates)}.")
        elif candidates:
            chosen[meaning] = candidates[0]

    if not problems and "messages" not in chosen:
        for meaning in ("input", "output"):
            if meaning not in chosen:
                problems.append(f"No column is named as the {meaning}.")
    return Columns(headers, chosen, " ".join(problems))


def _requested_columns(
    headers: list[str],
    requested: Mapping[str, str],
) -> tuple[dict[str, str], list[str]]:
    """Return the columns that the user chose, and a sentence for each that does not exist."""
    by_normalised = {normalise_header(header): header for header in headers}
    chosen = {}
    problems = []
    for meaning, header in requested.items():
        if meaning not in MEANINGS:
            raise UserError(f"A column can be {', '.join(MEANINGS)}, but not {meaning}.")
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
) -> list[str]:
    """Return the headers whose columns could have this meaning."""
    if meaning == "turn" and "messages" not in chosen:
        return []

    candidates = [
        header for header in headers if _MEANING_OF.get(normalise_header(header)) == meaning
    ]
    if meaning == "verdict":
        return [header for header in candidates if _holds_verdicts(header, rows, chosen)]
    if meaning == "input":
        # Beside another input, "user" says who asked.
        others = [header for header in candidates if normalise_header(header) != "user"]
        return others or candidates
    return candidates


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
