import json

import pytest

from webapp.core.indented_json import indented_json
from webapp.core.markdown import render_markdown


def test_a_long_ordinary_table_is_rendered():
    row = "| some | words | in | each | of | eight | small | cells |\n"
    assert render_markdown(row + "|---" * 8 + "|\n" + row * 500).count("<td>") == 4000


@pytest.mark.parametrize("line_break", ["\n", "\r"])
@pytest.mark.parametrize("prefix", ["", "> "])
def test_a_table_whose_short_rows_would_be_filled_up_is_shown_as_text(prefix, line_break):
    lines = ["|<b>" * 200, "|-" * 200, *["a"] * 200]
    html = render_markdown(line_break.join(prefix + line for line in lines))
    assert html.startswith('<p class="text">')
    assert html.count("&lt;b&gt;") == 200


def test_json_is_indented_unless_that_would_multiply_its_length():
    assert indented_json({"a": [1]}) == '{\n  "a": [\n    1\n  ]\n}'
    deep = json.loads("[" * 50 + "0," * 500 + "0" + "]" * 50)
    assert indented_json(deep) == json.dumps(deep)
