"""Renders users' Markdown safely: no raw HTML, no script link, no image that loads by itself."""

import re
from typing import Any

from django.utils.html import format_html
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt

from webapp.core.long_text import shortened

_LONGEST = 50_000
_MAX_COST = 15_000
_CHARACTERS_PER_UNIT = 10
# The parser looks far ahead from each opening bracket, for the end of a link.
_BRACKET_COST = 10
_INLINE_MARKUP = "*_`~<&\\"
_LINE_BREAK = re.compile(r"\r\n?|\n")
_BLOCK_MARKERS = re.compile(r"[-+*>.)\d \t]*")
_TABLE_RULE = re.compile(r"[-:|> \t]+")


def _link_open(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    tokens[index].attrSet("rel", "noreferrer nofollow")
    tokens[index].attrSet("target", "_blank")
    return str(renderer.renderToken(tokens, index, options, env))


_PARSER = MarkdownIt("js-default", {"breaks": True}).disable(["image", "reference"])
_PARSER.add_render_rule("link_open", _link_open)


def render_markdown(text: str) -> SafeString:
    """Return HTML. A text that would be slow to parse is shown as it is."""
    if len(text) > _LONGEST or _estimate_cost(text) > _MAX_COST:
        return format_html('<p class="text">{}</p>', shortened(text))
    return SafeString(_PARSER.render(text))


def markdown_cost(text: str) -> int:
    """Return the most work that `render_markdown` does. The unit is about one cell of a table."""
    return 0 if len(text) > _LONGEST else min(_estimate_cost(text), _MAX_COST)


def _estimate_cost(text: str) -> int:
    cost = len(text) // _CHARACTERS_PER_UNIT + _BRACKET_COST * text.count("[")
    cost += sum(text.count(character) for character in _INLINE_MARKUP)

    # Until a blank line, a short line is filled up to the table's width, and read for each quote.
    columns = 0
    quotes = 0
    for line in _LINE_BREAK.split(text):
        if not line.strip(" \t"):
            columns = 0
            quotes = 0
        elif "-" in line and _TABLE_RULE.fullmatch(line):
            columns = max(columns, line.count("|") + 1)
        markers = _BLOCK_MARKERS.match(line)
        nesting = "".join(markers[0].split()) if markers else ""
        quotes = max(quotes, nesting.count(">"))
        cost += 1 + len(nesting) + columns + quotes
    return cost
