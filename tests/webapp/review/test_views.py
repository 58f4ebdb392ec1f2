from tests.support import shared
from tests.webapp.helpers import store, trace, two_turns


def flag(client, stored, **fields):
    return client.post(f"/p/shop/traces/{stored.pk}/flag/", {"form_id": "f", "turn": 2} | fields)


def test_a_double_click_makes_one_label(project, signed_in):
    [stored] = store(project, trace())
    client = signed_in("reviewer")
    for _ in range(2):
        flag(client, stored, verdict="bad", note="Vague.", correction="On Monday.")
    assert list(
        project.labels.values_list("verdict", "note", "correction", "source", "author")
    ) == [("bad", "Vague.", "On Monday.", "reviewer", "reviewer")]


def test_a_refused_flag_keeps_the_typing(project, signed_in):
    [stored] = store(project, two_turns())
    page = flag(signed_in("reviewer"), stored, verdict="good", correction="Long careful text").text
    assert "A good reply needs no correction" in page
    assert ">Long careful text</textarea>" in page
    assert not project.labels.exists()


def test_users_text_stays_text(project, api, signed_in):
    for name in ("markup", "as-sent", "odd-characters"):
        api.post("/traces", shared(f"data/awkward/{name}.jsonl").read_bytes())
    client = signed_in("viewer")
    urls = ["/p/shop/", *(f"/p/shop/traces/{stored.pk}/" for stored in project.traces.all())]
    pages = "".join(client.get(url).text for url in urls)
    assert "&lt;script&gt;document.title" in pages
    assert "{{ 7*7 }}" in pages
    assert not any(markup in pages for markup in ("<script>d", "<i>tag", "<b>B", '<img src="x'))
    assert not any(markup in pages for markup in ('src="https://example', 'href="javascript'))
