import pytest

from learning.problems.naming import keywords
from learning.rewards.reward_model.embedder import Embedder


@pytest.fixture(scope="module")
def embed():
    return Embedder("sentence-transformers/all-MiniLM-L6-v2")


def test_notes_that_share_no_word_are_named_by_their_meaning(embed):
    notes = ["Rude about the kettle.", "Impolite on Monday.", "The assistant was disrespectful."]
    assert keywords(notes, embed) == ["rude", "impolite", "disrespectful"]


def test_numbers_stock_words_and_what_too_few_say_are_no_keywords(embed):
    notes = ["The assistant gave Smith a late refund, A17.", "Late refund by the assistant, A17."]
    assert keywords(notes, embed, min_count=2) == ["late", "refund"]
    assert keywords(["42!", ""], embed) == []


def test_keywords_are_those_that_set_a_problem_apart(embed):
    notes = ["Order: parcel lost, courier."] * 3
    assert keywords(notes, embed, others=["Order: rude."] * 9) == ["parcel", "lost", "courier"]
