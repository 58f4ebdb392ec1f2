import itertools

import pytest

from webapp.rubrics.models import current_rubric

URL = "/p/shop/rubric/"
SAVE = f"{URL}save/"
KINDS = {
    "reference": {"match": "exact"},
    "learned": {},
    "check": {"check": "one_of", "options": "a\r\nb\r\n", "pattern": "left over ("},
    "judge": {"criterion": "Is it kind?", "choices": "no\r\nyes"},
    "rank": {"criterion": "Which is best?"},
    "webhook": {"url": "http://127.0.0.1:9/score"},
    "grounded": {"with_tools": "on"},
    "consensus": {},
}


def form(*terms, **fields):
    data = {"form-TOTAL_FORMS": len(terms), "form-INITIAL_FORMS": len(terms), "based_on": 1}
    for position, term in enumerate(terms):
        term = {"name": f"term {position}", "role": "reward", "weight": 1} | term
        data |= {f"form-{position}-{name}": value for name, value in term.items()}
    return data | fields


def test_every_kind_is_saved_in_every_role_as_a_new_version(project, signed_in):
    pairs = list(itertools.product(KINDS, ["reward", "penalty", "veto", "audit"]))
    before = current_rubric(project).terms
    client = signed_in("admin")
    client.post(SAVE, form(*({"kind": k, "role": r} | KINDS[k] for k, r in pairs)))
    saved = current_rubric(project)
    assert [(term.kind, term.role) for term in saved.rubric.terms] == pairs
    assert (saved.number, saved.rubric.terms[8].options) == (2, ["a", "b"])
    assert project.rubric_versions.get(number=1).terms == before
    assert client.get(URL).text.count("Is it kind?</textarea>") == 4


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ({"kind": "judge", "choices": "a\nb"}, "This field is required."),
        ({"kind": "judge", "criterion": "Kind?", "choices": "a"}, "Give at least two choices"),
        ({"kind": "judge", "criterion": "Kind?", "choices": "a\nA"}, "The choices must differ"),
        ({"kind": "learned", "weight": 0}, "Give a weight above 0"),
        ({"kind": "check", "check": "json_schema", "json_schema": "[]"}, "is an object"),
        ({"kind": "check", "check": "json_schema", "json_schema": "{"}, "cannot be read"),
        ({"kind": "check", "check": "max_words"}, "This field is required."),
        ({"kind": "webhook", "url": "http://127.0.0.1:9/"}, "Only an admin can send"),
        ({"kind": "learned", "role": "audit"}, "at least one term with the role reward"),
    ],
)
def test_a_bad_draft_is_explained_and_kept(project, signed_in, term, cause):
    page = signed_in("reviewer").post(SAVE, form(term | {"name": "My draft"})).text
    assert cause in page
    assert 'value="My draft"' in page
    assert current_rubric(project).number == 1


def test_a_criterion_of_several_lines_is_stored_with_plain_line_ends(project, signed_in):
    signed_in("reviewer").post(SAVE, form({"kind": "rank", "criterion": "Kind.\r\nBrief."}))
    assert current_rubric(project).terms[0]["criterion"] == "Kind.\nBrief."


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_saving_unedited_text_makes_no_new_version(project, api, signed_in, line_end):
    text = f"Kind.{line_end}Brief."
    terms = [
        {"kind": "judge", "name": "a", "criterion": text, "choices": ["no", text]},
        {"kind": "check", "name": "b", "check": "matches", "pattern": text},
    ]
    api.post("/rubrics", {"terms": terms})
    sent = "Kind.\r\nBrief."
    judge = terms[0] | {"criterion": sent, "choices": f"no\r\n{sent}"}
    draft = form(judge, terms[1] | {"pattern": sent}, based_on=2)
    assert "Version 2 is now in use" in signed_in("reviewer").post(SAVE, draft, follow=True).text


def test_removing_a_term_keeps_the_rest_of_the_draft(project, signed_in):
    terms = [{"kind": "learned", "name": name} for name in ("Dropped", "Kept")]
    page = signed_in("reviewer").post(f"{URL}terms/remove/", form(*terms, term="form-0")).text
    assert ("Dropped" in page, "Kept" in page) == (False, True)


def test_adding_a_term_keeps_what_was_typed_even_if_it_is_invalid(project, signed_in):
    sent = form({"kind": "learned", "name": "Mine", "weight": "heavy"}, kind="rank")
    typed, added = signed_in("reviewer").post(f"{URL}terms/add/", sent).context["formset"].initial
    assert (typed["name"], typed["weight"], added["kind"]) == ("Mine", "heavy", "rank")
    assert current_rubric(project).number == 1


def test_examples_are_removed_from_the_chosen_term_only(project, signed_in):
    judged = {"kind": "judge", "examples": "[]"}
    sent = form(judged, judged, term="form-1")
    terms = signed_in("reviewer").post(f"{URL}examples/remove/", sent).context["formset"].initial
    assert [term["examples"] for term in terms] == ["[]", ""]


def test_opening_a_buttons_address_leads_to_the_editor(project, signed_in):
    assert signed_in("reviewer").get(f"{URL}terms/add/").url == URL


def test_an_inspection_starts_once_and_can_be_cancelled(project, signed_in):
    client = signed_in("reviewer")
    for _ in range(2):
        page = client.post(f"{URL}trial/start/", form({"kind": "learned"}))
    cancel_url = f"{URL}trial/{project.trials.get().pk}/cancel/"
    assert cancel_url in page.text
    assert ">cancelled</span>" in client.post(cancel_url).text
    assert project.trials.get().state == "cancelled"


def test_the_api_returns_terms_as_they_are_stored(project, api):
    terms = [
        {"kind": "judge", "name": "Kind", "criterion": "It is kind."},
        {"kind": "check", "name": "Null", "check": "json_schema", "json_schema": {"const": None}},
    ]
    saved = api.post("/rubrics", {"terms": terms}).json()
    version = current_rubric(project)
    assert saved.pop("changed") is True
    assert saved == {"version": 2, "terms": version.terms, "author": version.author}
    assert api.get("/rubrics/2").json() == saved | {"confirmed_hacks": None}
    assert api.get("/rubrics").json()["items"][0] == saved


def test_a_stale_edit_does_not_overwrite_a_newer_one(project, api, signed_in):
    api.post("/rubrics", {"terms": [{"kind": "learned", "name": "newer"}]})
    page = signed_in("reviewer").post(SAVE, form({"kind": "learned"})).text
    assert "saved version 2 while you were editing" in page
    assert api.get("/rubrics").json()["items"][0]["terms"][0]["name"] == "newer"


def test_a_viewer_cannot_save(signed_in):
    assert signed_in("viewer").post(SAVE, form({"kind": "learned"})).status_code == 403
