"""Knows the columns of public data sets by their layout: Alpaca, preference pairs and KTO."""

from collections.abc import Iterable, Mapping

PAIR_FIELDS = (
    ("chosen", "rejected"),
    ("chosen_messages", "rejected_messages"),
    ("chosen_response", "rejected_response"),
    ("preferred_output", "non_preferred_output"),
    ("response", "rejected_response"),
)
"""The names of a pair's better reply and of its worse one."""

_PROMPT_HEADERS = ("prompt", "question", "instruction", "input", "query")


def with_data_set_columns(headers: list[str], requested: Mapping[str, str]) -> dict[str, str]:
    """Add to the user's choice of columns those that a known layout implies."""
    taken = {_plain(header) for header in requested.values()}
    free = {_plain(header): header for header in headers if _plain(header) not in taken}

    implied = {}
    context = free.get("input") or free.get("context")
    if "instruction" in free and context and "input" not in requested:
        implied["input"] = free["instruction"]
        implied["context"] = context
    if "conversations" in free and requested.keys().isdisjoint(("input", "output")):
        implied["messages"] = free["conversations"]
    if "kto_tag" in free:
        implied["verdict"] = free["kto_tag"]

    pairs = [pair for pair in PAIR_FIELDS if free.keys() >= set(pair)]
    if pairs and requested.keys().isdisjoint(("output", "correction")):
        chosen, rejected = pairs[0]
        prompts = (*_PROMPT_HEADERS, "messages", "conversation", "conversations")
        has_prompt = "input" in requested or not free.keys().isdisjoint(prompts)
        # Without a column for the prompt, each side is a whole conversation.
        implied["output" if has_prompt else "messages"] = free[rejected]
        implied["correction"] = free[chosen]
    return implied | dict(requested)


def is_pair(chosen_header: str, rejected_header: str) -> bool:
    """Tell whether two headers name the better and the worse reply of a preference pair."""
    return (_plain(chosen_header), _plain(rejected_header)) in PAIR_FIELDS


def has_pair(headers: Iterable[str]) -> bool:
    """Tell whether some of the headers name both replies of a preference pair."""
    plain_headers = set(map(_plain, headers))
    return any(plain_headers.issuperset(pair) for pair in PAIR_FIELDS)


def _plain(header: str) -> str:
    return header.strip().casefold().replace(" ", "_")
