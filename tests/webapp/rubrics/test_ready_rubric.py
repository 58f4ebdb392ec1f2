import pytest

from learning.rewards.presets import ready_rubric
from learning.rewards.terms import default_rubric
from tests.webapp.helpers import store_corrected
from tests.webapp.pages import text_of_page
from tests.webapp.rubrics.test_views import SAVE, URL, form
from webapp.rubrics.models import current_rubric


@pytest.fixture
def set_judge_on_the_page(inference_url):
    def post(client, **changes):
        fields = {"url": inference_url, "model": "m", "concurrency": 2, "max_characters": 9000}
        return text_of_page(client.post("/p/shop/judge/", fields | changes, follow=True))

    return post


def test_a_project_starts_with_the_ready_rubric_only_if_the_operator_set_a_judge(
    new_api, settings, inference_url
):
    assert current_rubric(new_api().project).rubric == default_rubric()

    settings.JUDGE_URL = inference_url
    rubric = current_rubric(new_api().project).rubric
    assert rubric == ready_rubric()
    assert rubric.terms[: len(default_rubric().terms)] == default_rubric().terms
    assert [term.role for term in rubric.terms if term.kind == "rank"] == ["reward"]
    assert [term.role for term in rubric.independent_audits([])] == ["audit"]


def test_a_new_project_gets_the_ready_rubric_with_its_first_judge(
    project, signed_in, set_judge_on_the_page
):
    admin = signed_in("admin")
    set_judge_on_the_page(admin, url="", model="")
    assert current_rubric(project).number == 1

    assert "Version 2 of the rubric" in set_judge_on_the_page(admin)
    assert current_rubric(project).rubric == ready_rubric()
    assert "of the rubric" not in set_judge_on_the_page(admin, model="other")
    assert admin.get(URL).text.count("has not been measured") == 1


def test_a_rubric_that_was_trained_with_stays(project, api, signed_in, set_judge_on_the_page):
    store_corrected(project, 8)
    api.post("/runs", {})
    assert "The rubric is unchanged" in set_judge_on_the_page(signed_in("admin"))
    assert current_rubric(project).number == 1


def test_an_edited_rubric_stays_and_a_button_adds_the_ready_terms(
    project, signed_in, set_judge_on_the_page
):
    admin = signed_in("admin")
    own = {"kind": "judge", "name": "Has no padding", "criterion": "Mine.", "choices": "no\nyes"}
    admin.post(SAVE, form(own))
    assert "ready terms" not in admin.get(URL).text
    assert "The rubric is unchanged" in set_judge_on_the_page(admin)
    assert "ready terms" in admin.get(URL).text

    draft = admin.post(f"{URL}terms/add-ready/", form(own)).context["formset"].initial
    names = [values["name"] for values in draft]
    assert (names.count("Has no padding"), draft[0]["criterion"]) == (1, "Mine.")
    assert "Follows the system prompt" in names
    assert current_rubric(project).number == 2
