"""Renders users' Markdown safely: no raw HTML, no script link, no image that loads by itself."""

from typing import Any

from django.utils.html import format_html
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt

_LONGEST = 50_000


def _link_open(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    tokens[index].attrSet("rel", "noreferrer nofollow")
    tokens[index].attrSet("target", "_blank")
    return str(renderer.renderToken(tokens, index, options, env))


_PARSER = MarkdownIt("js-default", {"breaks": True}).disable(["image", "reference"])
_PARSER.add_render_rule("link_open", _link_open)


def render_markdown(text: str) -> SafeString:
    """Return HTML. A very long text is shown as it is, since parsing it would be slow."""
    if len(text) > _LONGEST:
        return format_html('<p class="text">{}</p>', text)
    return SafeString(_PARSER.render(text))
