import pytest

from tests import tiny
from webapp.deployments.serving import ServedCandidate

OFF = {"enable_thinking": False}


@pytest.mark.parametrize(
    ("thinking", "asked", "sent"),
    [
        (None, {}, None),
        (False, {}, OFF),
        (False, {"chat_template_kwargs": {"tone": "dry"}}, OFF | {"tone": "dry"}),
        (True, {"chat_template_kwargs": OFF}, OFF),
        (False, {"reasoning_effort": "high"}, None),
    ],
)
def test_a_candidate_sends_its_thinking_unless_the_caller_has_its_own(
    project, thinking, asked, sent
):
    project.candidates.update(thinking=thinking)
    request = ServedCandidate.of(project.candidates.get()).request(
        {"messages": tiny.messages("Hi"), **asked}
    )
    assert request.get("chat_template_kwargs") == sent
