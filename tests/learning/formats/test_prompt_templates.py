import random

import pytest

from learning.formats.masking import Masker
from learning.formats.prompt_templates import learn_template
from learning.types.system_prompt import MAX_VARIABLES, SystemPrompt, parse_template

PEOPLE = [("Ada Lovelace", "London"), ("Bo", "New York"), ("Chen Li", "Oslo"), ("Dee", "Lima")]
WORDS = ["the", "of", "a", "refund", "is", "paid", "in", "days", "answer", "and", "to", "user"]


def passages(seed):
    rng = random.Random(seed)
    sentences = [" ".join(rng.choices(WORDS, k=rng.randint(5, 20))) + "." for _ in range(200)]
    return f"Page {seed}" * (seed % 2) + rng.choice([" ", "\n"]).join(sentences) + str(seed)


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def test_names_and_long_retrieved_passages_are_told_from_the_fixed_text():
    template = (
        "You help our customers.\nThe user's name is {{name}} and their city is {{city}}.\n\n"
        "<context>\n{{context}}\n</context>\nAnswer in the user's language. Plan: {{plan}}"
    )
    values = [
        {"name": name, "city": city, "context": passages(seed), "plan": ["free", "pro"][seed % 2]}
        for seed, (name, city) in enumerate(PEOPLE * 3)
    ]
    prompts = [parse_template(template).filled(own) for own in values]
    assert learn_template(prompts) == template
    assert [parse_template(template).values_in(prompt) for prompt in prompts] == values


@pytest.mark.parametrize(
    ("prompts", "template"),
    [
        ([], ""),
        (["", ""], ""),
        (["Be brief."] * 3, "Be brief."),
        (["Sales end on 2026-01-31."], "Sales end on 2026-01-31."),
        (["Today is Monday, 5 January 2026. Be brief."], "Today is {{today}}. Be brief."),
        (["Order A-1001 is late.", "Order A-1002 is late."], "Order {{order}} is late."),
        (["Greet {{user}}{{x}} warmly."], "Greet {{greet}} warmly."),
        (
            ["You answer questions for Ada.", "Write a title.", "You answer questions for Bo."],
            "You answer questions for {{questions}}.",
        ),
    ],
)
def test_what_is_learnt_from(prompts, template):
    assert learn_template(prompts) == template


def test_a_masked_address_is_a_variable_since_live_requests_have_the_real_one():
    live = "Send complaints to help@shop.example, and be brief."
    template = learn_template([Masker(["email"], b"secret").text(live)])
    assert parse_template(template).values_in(live) == {"complaints": "help@shop.example"}


def test_every_prompt_fits_even_with_more_variables_than_a_template_may_have():
    prompts = [
        "\n".join(f"Field number {row} holds: {row * 7 + seed}" for row in range(50))
        for seed in (1000, 2000, 3000)
    ]
    template = parse_template(learn_template(prompts))
    assert len(template.names) == MAX_VARIABLES
    assert [template.filled(template.values_in(prompt)) for prompt in prompts] == prompts


EDIT = SystemPrompt("Be kind to {{name}}. {{notes}}", "Name: {{name}}\n\nNotes: {{notes}}")


@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        (["Name: Ada\n\nNotes: late"], "Be kind to Ada. late"),
        (["Name: Ada", "Notes: late"], "Be kind to Ada. late"),
        (["Name: Ada\r\n\r\nNotes: late\n"], "Be kind to Ada. late"),
        (["Name: Ada\n\nNotes: "], "Be kind to Ada. "),
        ([r"Name: {{notes}} \1" + "\n\nNotes: x"], r"Be kind to {{notes}} \1. x"),
    ],
)
def test_values_are_kept_as_text_and_later_system_messages_stay(opening, expected):
    rest = [user("Hi"), system("Retrieved later."), user("Well?")]
    assert EDIT.applied_to([*map(system, opening), *rest]) == [system(expected), *rest]


@pytest.mark.parametrize("opening", [[], ["Customer: Ada\n\nNotes: late"], ["Name: Ada"]])
def test_a_request_that_does_not_fit_keeps_its_own_prompt(opening):
    messages = [*map(system, opening), user("Hi")]
    assert EDIT.applied_to(messages) == messages


def test_a_prompt_from_before_variables_is_plain_text_and_replaces_every_system_message():
    messages = [system("Name: Ada"), user("Hi"), system("Later.")]
    assert SystemPrompt("Say {{name}}.").applied_to(messages) == [
        system("Say {{name}}."),
        user("Hi"),
    ]
