import random

from webapp.traces.search_index import term_sets
from webapp.traces.search_index.term_sets import text_to_append


def test_the_new_terms_are_right_whatever_became_of_earlier_ones():
    """A write may be undone, and two traces may have the same text and then part."""
    rng = random.Random(0)
    words = [f"word{number}" for number in range(30)]
    texts = ["¶1 word0"]
    for _ in range(500):
        stored = rng.choice(texts[-4:] + texts[:2])
        terms = set(rng.sample(words, 3))

        appended = text_to_append(stored, terms)

        assert sorted(appended.split()) == sorted(terms - set(stored.split()))
        if appended:
            texts.append(f"{stored} {appended}")


def test_the_first_term_is_written_only_with_new_ones():
    assert text_to_append("¶1 red", {"red", "blue"}, first_term="¶1") == "¶1 blue"
    assert text_to_append("¶1 red ¶1 blue", {"blue"}, first_term="¶1") == ""


def test_long_texts_of_few_words_do_not_outgrow_the_cache():
    for number, megabytes in enumerate([*[1] * 40, 30]):
        stored = f"{number} " + "a" * (megabytes << 20)
        assert text_to_append(stored, {"new"}) == "new"

    assert sum(map(len, term_sets._sets_by_text)) < term_sets._CACHE_BYTES
