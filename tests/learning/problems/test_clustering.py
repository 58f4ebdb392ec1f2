import numpy as np
from sklearn.preprocessing import normalize

from learning.problems.clustering import place_failures, similarity_threshold, smaller_half

_WIDTH = 64


def around(*axes, shared=0.0):
    """Return a noisy unit vector for each axis. `shared` pulls them all the same way."""
    vectors = np.eye(_WIDTH)[list(axes)] + 0.05 * np.random.randn(len(axes), _WIDTH)
    vectors[:, -1] += shared
    return normalize(vectors).astype(np.float32)


def test_failures_join_an_old_cluster_form_a_new_one_or_stay_alone():
    placement = place_failures(around(0, 1, 1, 1, 1, 1, 2, 3), range(8), list(around(0)), 0.4)
    assert placement == ({0: 0}, [[1, 2, 3, 4, 5]])


def test_many_flags_on_few_conversations_make_no_problem():
    assert place_failures(around(*[0] * 8), [1, 2] * 4, [], 0.4).new_clusters == []


def test_notes_in_one_style_are_still_told_apart():
    vectors = around(*[0, 1, 2] * 30, shared=1.0)
    clusters = place_failures(vectors, range(90), [], similarity_threshold(vectors)).new_clusters
    assert sorted(clusters) == [list(range(start, 90, 3)) for start in range(3)]


def test_equal_notes_make_one_problem_that_cannot_divide_itself():
    vectors = np.repeat(around(0), 2000, axis=0)
    placement = place_failures(vectors[:6], range(6), [], similarity_threshold(vectors))
    assert placement.new_clusters == [[0, 1, 2, 3, 4, 5]]
    assert smaller_half(vectors) == []


def test_a_project_with_one_kind_of_failure_has_one_problem():
    vectors = around(*[0, 1, 2, 3] * 50, shared=1.4)
    clusters = place_failures(vectors, range(200), [], similarity_threshold(vectors)).new_clusters
    assert clusters == [list(range(200))]


def test_a_problem_divides_into_its_two_kinds():
    assert smaller_half(around(0, 1, 0, 0, 1, 0)) == [1, 4]
