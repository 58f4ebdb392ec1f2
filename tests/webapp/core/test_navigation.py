import re

import pytest


def links_in(page, label):
    found = re.search(rf'<nav[^>]*aria-label="{label}">(.*?)</nav>', page, re.DOTALL)
    return re.findall(r'href="(.*?)"', found[1]) if found else []


@pytest.mark.parametrize(
    ("path", "current"),
    [
        ("", ["Traces", "Conversations"]),
        ("overview/", ["Overview"]),
        ("rules/new/", ["Overview"]),
        ("sessions/by-id/?id=s", ["Traces", "Sessions"]),
        ("imports/", ["Traces", "Import"]),
        ("judge/", ["Training", "Judge"]),
        ("candidates/{candidate}/edit/", ["Releases", "Gate"]),
        ("prompts/", ["Releases", "Prompts and sampling"]),
        ("deployments/base-models/", ["Releases", "Deployments"]),
        ("settings/", ["Settings", "Rules"]),
        ("settings/audit/", ["Settings", "Audit log"]),
    ],
)
def test_the_menu_and_the_tabs_mark_where_the_reader_is(project, signed_in, path, current):
    path = path.format(candidate=project.candidates.get().pk)
    page = signed_in("admin").get(f"/p/shop/{path}").text
    assert re.findall(r'aria-current="page">([^<]+)</a>', page) == current


@pytest.mark.parametrize(("role", "entries"), [("admin", 6), ("reviewer", 5), ("viewer", 5)])
def test_each_role_reaches_its_pages_from_a_short_menu_and_is_refused_none(
    signed_in, role, entries
):
    client = signed_in(role)
    menu = links_in(client.get("/p/shop/overview/").text, "Project")
    assert len(menu) == entries

    reached = set(menu)
    for url in menu:
        reached.update(links_in(client.get(url).text, "Section"))
    assert {client.get(url).status_code for url in reached} == {200}
    for_all = [
        "connect",
        "environment",
        "leaderboard",
        "releases",
        "rubric",
        "runs",
        "sessions",
        "synthetic",
    ]
    assert reached >= {f"/p/shop/{page}/" for page in for_all}
