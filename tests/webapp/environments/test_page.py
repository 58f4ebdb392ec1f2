import pytest

from webapp.environments.models import Setup

NEXT_ACTION = "This project trains on the next action at each recorded turn"
EPISODES = "This project trains on whole episodes."


@pytest.mark.parametrize(
    ("stored", "has_tool", "is_older", "what", "why"),
    [
        ({}, False, False, NEXT_ACTION, "That is the default until"),
        ({"train_on": "next_action"}, True, True, NEXT_ACTION, "An admin chose that"),
        ({"train_on": "episodes"}, False, False, EPISODES, "An admin chose that"),
        ({}, True, False, EPISODES, "a tool has been set up"),
        ({"user": "recorded"}, False, False, EPISODES, "settings of episodes have been changed"),
        ({}, False, True, EPISODES, "It was made before"),
        ({"enabled": False}, True, False, "Conversations with tools do not train.", "turned off"),
    ],
)
def test_the_page_says_what_trains_and_why(
    project, signed_in, stored, has_tool, is_older, what, why
):
    Setup.objects.filter(project=project).update(
        stored_settings=stored, episodes_by_default=is_older
    )
    if has_tool:
        project.tools.create(name="look")
    page = signed_in("viewer").get("/p/shop/environment/").text
    assert what in page
    assert why in page
