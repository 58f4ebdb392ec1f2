"""The terms by which a trace can be found: its words, and facets for the values of its fields.

Terms are part of the stored format. A change here needs a migration that indexes all traces again.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

from Stemmer import Stemmer

from learning.formats.native import TraceRecord
from learning.types import Message, text_of, without_system_messages
from learning.types.json_values import as_text, parse_if_json, storable_text

_MAX_METADATA_VALUES = 1000
_MAX_CACHED_FACET_LENGTH = 100
_ENGLISH_ENDINGS = ("", "s", "e", "es", "ed", "ing")

# For `str.translate`: letters go to lower case, digits stay, and all else becomes a space.
_ASCII_FOLDING = {code: chr(code).lower() if chr(code).isalnum() else " " for code in range(128)}
_ACCENT = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"[^\W_]+")
# Chinese, Japanese, Korean and Thai, where spaces do not end words.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
# The keys in a message's parts whose values nobody would search for.
_OPAQUE_KEY = re.compile(r"(data|url|type|signature|encrypted_content)$")


def _words(text: str, is_query: bool = False) -> str:
    """Return a text's words in lower case and without accents, with spaces between them.

    In a script without spaces, the words are each pair of neighbouring characters, and each
    character by itself. A query uses a single character only where it has no neighbour.
    """
    if text.isascii():
        return text.translate(_ASCII_FOLDING)

    decomposed = unicodedata.normalize("NFKD", text).casefold()
    text = unicodedata.normalize("NFC", _ACCENT.sub("", decomposed))

    words: list[str] = []
    for characters in _UNSPACED_SCRIPT.findall(text):
        for start in range(len(characters) - 1):
            words.append(characters[start : start + 2])
        if len(characters) == 1 or not is_query:
            words.extend(characters)
    words += _WORD.findall(_UNSPACED_SCRIPT.sub(" ", text))
    return " ".join(words)


def query_terms(query: str) -> list[list[str]]:
    """Return, for each word of a query, the word's English inflections.

    The query is inflected because stemming the traces would slow ingest by a sixth.
    """
    stemmer = Stemmer("english")
    words = set(_words(query, is_query=True).split())
    return [_inflections(word, stemmer) for word in sorted(words)]


def _inflections(word: str, stemmer: Stemmer) -> list[str]:
    """Guess at a word's other forms, and keep the guesses that have the word's own stem."""
    stem = stemmer.stemWord(word)
    with_doubled_letter = stem + stem[-1]
    with_final_y = stem[:-1] + "y"
    roots = [stem, with_doubled_letter, with_final_y, word, word[:-1], word[:-2], word[:-3]]

    guesses = set()
    for root in roots:
        for ending in _ENGLISH_ENDINGS:
            guesses.add(root + ending)
    return [guess for guess in sorted(guesses) if stemmer.stemWord(guess) == stem]


def facet_term(kind: str, value: str) -> str:
    """Return the term for a field's exact value. No word has this form."""
    if len(value) < _MAX_CACHED_FACET_LENGTH:
        return _cached_facet_hash(kind, value)
    return _facet_hash(kind, value)


def _facet_hash(kind: str, value: str) -> str:
    encoded = f"{kind}\x00{value}".encode(errors="replace")
    return "§" + blake2b(encoded, digest_size=8).hexdigest()


_cached_facet_hash = lru_cache(maxsize=4096)(_facet_hash)


def terms_of(record: TraceRecord, split: str) -> str:
    """Return a trace's terms, with spaces between them.

    The system prompt is left out, since its words would match every trace.
    """
    terms = []
    for message in without_system_messages(record.conversation.messages):
        for text in _searchable_texts(message):
            terms.append(_words(text))
    for kind, value in _facets(record, split):
        if value:
            terms.append(facet_term(kind, value))
    return " ".join(terms)


def _facets(record: TraceRecord, split: str) -> list[tuple[str, str]]:
    """Return the kind and the value of each field that a filter can ask for."""
    facets = [
        ("split", split),
        ("model", record.model),
        ("user", record.user_id),
        ("session", record.session_id),
    ]
    facets += [("tag", tag) for tag in record.tags]
    facets += [("model", call.model) for call in record.calls]
    facets += [("adapter", call.candidate) for call in record.calls]
    for call in record.calls:
        # Only a `StoredCall` has this field.
        release = getattr(call, "experiment", None)
        if release:
            facets.append(("release", str(release)))

    for path, value in islice(_leaves(record.metadata), _MAX_METADATA_VALUES):
        key = path.removeprefix(".")
        facets.append(("has", key))
        facets.append(("metadata", f"{key}={as_text(value)}"))
    return facets


def _searchable_texts(message: Message) -> Iterator[str]:
    text = text_of(message)
    yield _unescaped(text) if message["role"] == "tool" else text

    content = message.get("content")
    if isinstance(content, list):
        # These are parts such as a provider's own tool calls.
        other_parts = [part for part in content if "text" not in part]
        for path, value in _leaves(other_parts):
            if not _OPAQUE_KEY.search(path):
                yield str(value)

    for call in message.get("tool_calls") or []:
        function = call.get("function")
        if not isinstance(function, dict):
            function = call
        yield as_text(function.get("name") or "")
        yield _unescaped(as_text(function.get("arguments") or ""))


def _unescaped(text: str) -> str:
    """Return the keys and values of JSON text, where an escape such as \\n runs into a word."""
    if "\\" not in text:
        return text
    try:
        leaves = [f"{path} {value}" for path, value in _leaves(parse_if_json(text))]
    except RecursionError:
        return text
    return storable_text(" ".join(leaves))


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar in a JSON value, with the keys that lead to it, such as `.plan.seats`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value
