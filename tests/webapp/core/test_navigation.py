import re

import pytest


@pytest.mark.parametrize(
    ("path", "current"),
    [
        ("", ["Traces"]),
        ("imports/", ["Connect"]),
        ("judge/", ["Rubric"]),
        ("prompts/", ["Challengers", "Prompts and sampling"]),
        ("deployments/", ["Releases"]),
        ("settings/", ["Settings", "Rules"]),
        ("settings/audit/", ["Settings", "Audit log"]),
    ],
)
def test_the_menus_mark_where_the_reader_is(signed_in, path, current):
    page = signed_in("admin").get(f"/p/shop/{path}").text
    assert re.findall(r'aria-current="page">([^<]+)</a>', page)[: len(current)] == current
