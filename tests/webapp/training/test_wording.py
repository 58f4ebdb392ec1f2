"""What the pages and the API say about skipped groups, durations and refused values."""

import pytest

from learning.training.records import GroupRecord, RolloutRecord
from webapp.core.template_filters import duration
from webapp.training.skipped_groups import why_skipped


@pytest.mark.parametrize(
    ("rewards", "vetoed", "badge"),
    [
        ([1.0, 0.67, 0.0], False, "too few differ"),
        ([1.0, 0.67, 0.0], True, "all vetoed"),
        ([1.0, 0.98], False, "no spread"),
        ([1.0], False, "no spread"),
        ([1.0, None], False, "not scored"),
    ],
)
def test_a_skipped_group_has_its_reason(rewards, vetoed, badge):
    rollouts = [RolloutRecord(reward=reward, vetoed=vetoed) for reward in rewards]
    assert why_skipped(GroupRecord(rollouts=rollouts), min_spread=0.05).badge == badge
    assert why_skipped(GroupRecord(rollouts=rollouts, has_advantages=True), 0.05) is None


def test_one_second_is_singular():
    assert [duration(seconds) for seconds in (0.2, 1.4, 2)] == ["1 second", "1 second", "2 seconds"]


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ({"stepz": 1}, "config.stepz: there is no such field, so check its spelling."),
        ({"steps": "many"}, "config.steps: this must be a whole number."),
        ({"steps": -1}, "config.steps: this must be at least 0."),
        ({"scaling": "x"}, "config.scaling: this must be 'mean', 'std' or 'none'."),
    ],
)
def test_the_api_refuses_in_plain_words(api, config, error):
    assert api.post("/runs", {"config": config}).json()["error"] == error


def test_a_form_shows_a_refusal_beside_its_field(project, signed_in):
    typed = {"candidates": "base", "tasks": 3, "samples": 0}
    page = signed_in("admin").post("/p/shop/leaderboard/start/", typed)
    assert page.context["form"].errors == {"tasks": ["This must be at least 20."]}
