import pytest

from tests.webapp.helpers import store_corrected


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/prompt-trials", {"system_prompt": "please"}),
        ("/optimisations", {}),
        ("/writings", {}),
        ("/leaderboards", {"candidates": ["base"]}),
    ],
)
def test_a_job_is_cancelled_by_the_api(project, api, route, body):
    store_corrected(project, 4)
    job = api.post(route, body).json()
    assert api.post(f"{route}/{job['id']}/cancel").json()["state"] == "cancelled"


def test_a_search_for_problems_is_cancelled_once(api):
    api.post("/problems/search")
    assert api.post("/problems/search/cancel").json()["state"] == "cancelled"
    assert api.post("/problems/search/cancel").status_code == 409
