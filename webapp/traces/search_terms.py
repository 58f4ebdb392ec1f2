"""What a trace can be found by. A change here needs a migration that indexes all traces again."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

from Stemmer import Stemmer

from learning.formats.native import TraceRecord
from learning.types import Message, spoken, text_of
from learning.types.json_values import as_text, storable_text, unwrap

_MAX_METADATA_VALUES = 1000
_ENDINGS = ("", "s", "e", "es", "ed", "ing")
_ASCII = {code: chr(code).lower() if chr(code).isalnum() else " " for code in range(128)}
_ACCENT = re.compile("[\u0300-\u036f]")
_OPAQUE = re.compile(r"(data|url|type|signature|encrypted_content)$")
_WORD = re.compile(r"[^\W_]+")
# Chinese, Japanese, Korean and Thai, where spaces do not end words.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")


def _plain(text: str, asking: bool = False) -> str:
    """Words in lower case and without accents, between spaces."""
    if text.isascii():
        return text.translate(_ASCII)
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    text = unicodedata.normalize("NFC", text)
    pieces = list[str]()
    for run in _UNSPACED.findall(text):
        pieces += (run[start : start + 2] for start in range(len(run) - 1))
        pieces += run if len(run) == 1 or not asking else ""
    return " ".join(pieces + _WORD.findall(_UNSPACED.sub(" ", text)))


def forms_of_words(query: str) -> list[list[str]]:
    """Each word with its English inflections. Stemming the traces would slow ingest by a sixth."""
    stemmer = Stemmer("english")
    found = []
    for word in sorted(set(_plain(query, asking=True).split())):
        stem = stemmer.stemWord(word)
        roots = (stem, stem + stem[-1], stem[:-1] + "y", word, word[:-1], word[:-2], word[:-3])
        guesses = {root + ending for root in roots for ending in _ENDINGS}
        found.append([form for form in sorted(guesses) if stemmer.stemWord(form) == stem])
    return found


def facet(kind: str, value: str) -> str:
    """The term for a field's exact value. No word has this form."""
    return _short_facet(kind, value) if len(value) < 100 else _facet(kind, value)


def _facet(kind: str, value: str) -> str:
    named = f"{kind}\x00{value}".encode(errors="replace")
    return "§" + blake2b(named, digest_size=8).hexdigest()


_short_facet = lru_cache(4096)(_facet)


def terms_of(record: TraceRecord, split: str) -> str:
    """Between spaces. The system prompt is left out, since its words would match every trace."""
    messages = record.conversation.messages
    terms = [_plain(text) for message in spoken(messages) for text in _texts(message)]
    values = [
        ("split", split),
        ("model", record.model),
        ("user", record.user_id),
        ("session", record.session_id),
        *(("tag", tag) for tag in record.tags),
        *(("model", call.model) for call in record.calls),
        *(("adapter", call.candidate) for call in record.calls),
        *(("release", str(getattr(call, "experiment", None) or "")) for call in record.calls),
    ]
    for path, value in islice(_leaves(record.metadata, ""), _MAX_METADATA_VALUES):
        values += [("has", path[1:]), ("metadata", f"{path[1:]}={as_text(value)}")]
    return " ".join(terms + [facet(kind, value) for kind, value in values if value])


def _texts(message: Message) -> Iterator[str]:
    yield _unescaped(text_of(message)) if message["role"] == "tool" else text_of(message)
    if isinstance(parts := message.get("content"), list):
        # Such as a provider's own tool calls.
        other = [part for part in parts if "text" not in part]
        yield from (str(it) for path, it in _leaves(other, "") if not _OPAQUE.search(path))
    for call in message.get("tool_calls") or []:
        function = call["function"] if isinstance(call.get("function"), dict) else call
        yield as_text(function.get("name") or "")
        yield _unescaped(as_text(function.get("arguments") or ""))


def _unescaped(text: str) -> str:
    """In JSON, an escape such as \\n would run into the next word."""
    if "\\" not in text:
        return text
    try:
        leaves = [f"{path} {value}" for path, value in _leaves(unwrap(text), "")]
    except RecursionError:
        return text
    return storable_text(" ".join(leaves))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value
