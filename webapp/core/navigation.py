"""The menu of a project's pages, and the row of tabs under each of its entries."""

from dataclasses import dataclass
from typing import Any, Literal

from django import template
from django.urls import reverse

register = template.Library()


@dataclass(frozen=True)
class _Tab:
    label: str
    url_name: str
    subpaths: tuple[str, ...] = ()
    """Where the other pages lie that belong to it, as in "adapters/" after the project's name."""
    needs: Literal["", "can_review", "can_admin"] = ""


# An entry leads to the first of its tabs that the reader may open.
_TABS_BY_ENTRY = {
    "Overview": [
        _Tab("Overview", "overview", ("rules/",)),
    ],
    "Traces": [
        _Tab("Conversations", "traces"),
        _Tab("Sessions", "sessions"),
        _Tab("Connect", "connect"),
        _Tab("Import", "imports", needs="can_admin"),
    ],
    "Review": [
        _Tab("Queues", "queues", needs="can_review"),
        _Tab("Problems", "problems"),
    ],
    "Training": [
        _Tab("Runs", "runs", ("adapters/",)),
        _Tab("Rubric", "rubric"),
        _Tab("Judge", "judge", needs="can_admin"),
        _Tab("Environment", "environment"),
        _Tab("More tasks", "synthetic"),
    ],
    "Releases": [
        _Tab("Gate", "releases", ("candidates/",)),
        _Tab("Leaderboard", "leaderboard"),
        _Tab("Prompts and sampling", "prompts", needs="can_admin"),
        _Tab("Deployments", "deployments", needs="can_admin"),
    ],
    "Settings": [
        _Tab("Rules", "settings", needs="can_admin"),
        _Tab(
            "People and keys",
            "people",
            ("settings/keys/", "settings/members/", "settings/invitations/"),
            needs="can_admin",
        ),
        _Tab("Customer data", "privacy", needs="can_admin"),
        _Tab("Audit log", "audit", needs="can_admin"),
    ],
}


@dataclass(frozen=True)
class Link:
    """One entry of the menu, or one tab."""

    label: str
    url: str
    is_current: bool


@dataclass(frozen=True)
class Navigation:
    """What a page's header links to."""

    menu: list[Link]
    tabs: list[Link]
    """The tabs of the current entry. It is empty if that has only one."""


@register.simple_tag
def navigation_for(request: Any) -> Navigation:
    """Return the links that the reader may follow, with those marked under which the page lies."""
    urls = {
        tab: reverse(tab.url_name, args=[request.project])
        for tabs in _TABS_BY_ENTRY.values()
        for tab in tabs
        if not tab.needs or getattr(request, tab.needs, False)
    }
    project_root = reverse("traces", args=[request.project])

    def matching_length(tab: _Tab) -> int:
        prefixes = [urls[tab], *(project_root + subpath for subpath in tab.subpaths)]
        lengths = [len(prefix) for prefix in prefixes if request.path.startswith(prefix)]
        return max(lengths, default=0)

    current_tab = max(urls, key=matching_length)
    menu = []
    current_tabs = []
    for entry, tabs in _TABS_BY_ENTRY.items():
        links = [Link(tab.label, urls[tab], tab == current_tab) for tab in tabs if tab in urls]
        if links:
            menu.append(Link(entry, links[0].url, is_current=current_tab in tabs))
        if current_tab in tabs and len(links) > 1:
            current_tabs = links
    return Navigation(menu, current_tabs)
