import pytest

from learning.types import Conversation


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("It is Monday, May 4th, 2026 at 9:05 am.", "It is 2026-05-05T10:00:00+01:00.", True),
        ("Now: 10:15 on 03/04/2026", "Now: 7 June 2026", True),
        ("User ada@example.com, case AB-120034.", "User b@example.org, case 7f3a9c01d244.", True),
        ("Refund up to $100.", "Refund up to $200.", False),
        ("Queues: tier1_support", "Queues: tier3_fraud", False),
        ("A 12-month plan", "A 24-month plan", False),
        ("Open 9:00 to 17:00", "Open 8:00 to 20:00", False),
    ],
)
def test_a_prompts_variables_are_no_change_of_policy(first, second, same):
    one, other = (Conversation([{"role": "system", "content": text}]) for text in (first, second))
    assert (one.prompt_family == other.prompt_family) == same
