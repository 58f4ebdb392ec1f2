"""A linear-chain conditional random field (Lafferty et al., 2001), which tags words.

The CRF libraries take sparse, named features. This one takes each word's embedding.
All the sequences of a batch lie end to end in one array, so a long one costs no padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

Matrix = NDArray[Any]

# Features of unit length need large weights. With this scale, L-BFGS finds them in few steps.
_FEATURE_SCALE = 5.0
_WEIGHT_PENALTY = 0.25
_TRANSITION_PENALTY = 0.1
_ITERATIONS = 60


@dataclass(frozen=True)
class Lattice:
    """The forward-backward algorithm's tables. Each has one row for each word."""

    emissions: Matrix
    """Each tag's potential, divided by the forward pass's normaliser at that word."""
    transitions: Matrix
    """The potential of each tag after each other, with the shape [tags, tags]."""
    forward: Matrix
    backward: Matrix
    log_partition: float

    @classmethod
    def of(cls, scores: Matrix, transition_scores: Matrix, lengths: Sequence[int]) -> Self:
        """Run the algorithm on `scores`, with the shape [words, tags]."""
        highest = scores.max(axis=1, keepdims=True)
        emissions = np.exp(scores - highest, dtype=float)
        transitions = np.exp(transition_scores)
        rows_by_position = _rows_by_position(lengths)

        forward = emissions.copy()
        normalisers = np.ones((len(scores), 1))
        for position, rows in enumerate(rows_by_position):
            if position:
                forward[rows] *= forward[rows - 1] @ transitions
            normalisers[rows] = forward[rows].sum(axis=1, keepdims=True)
            forward[rows] /= normalisers[rows]
        emissions /= normalisers

        backward = np.ones_like(forward)
        for rows in reversed(rows_by_position[1:]):
            backward[rows - 1] = (emissions[rows] * backward[rows]) @ transitions.T

        log_partition = float(np.log(normalisers).sum() + highest.sum())
        return cls(emissions, transitions, forward, backward, log_partition)

    @property
    def marginals(self) -> Matrix:
        """Return the probability of each tag at each word."""
        return np.asarray(self.forward * self.backward)

    def expected_transitions(self, later_rows: Matrix) -> Matrix:
        """Return how often each tag follows each other. `later_rows` begin no sequence."""
        before = self.forward[later_rows - 1]
        after = self.emissions[later_rows] * self.backward[later_rows]
        return np.asarray(self.transitions * (before.T @ after))

    def span_probability(self, tag: int, first: int, last: int) -> float:
        """Return the chance that these words have the tag, and their neighbours have not.

        The lattice must be of one sequence.
        """
        is_other = np.arange(len(self.transitions)) != tag

        entering = 1.0
        if first > 0:
            entering = self.forward[first - 1, is_other] @ self.transitions[is_other, tag]

        staying = self.transitions[tag, tag] * self.emissions[first + 1 : last + 1, tag]
        inside = self.emissions[first, tag] * staying.prod()

        leaving = 1.0
        if last + 1 < len(self.forward):
            after = self.emissions[last + 1] * self.backward[last + 1]
            leaving = self.transitions[tag, is_other] @ after[is_other]
        return float(entering * inside * leaving)

    def expected_spans(self) -> Matrix:
        """Return the expected number of spans of each tag. The lattice must be of one sequence."""
        later_rows = np.arange(1, len(self.forward))
        continuations = np.diag(self.expected_transitions(later_rows))
        return np.asarray(self.marginals.sum(axis=0) - continuations)


def _rows_by_position(lengths: Sequence[int]) -> list[Matrix]:
    """Return the rows of all the first words, then those of all the second words, and so on."""
    counts = np.array(lengths)
    starts = counts.cumsum() - counts
    return [starts[counts > position] + position for position in range(counts.max())]


@dataclass(frozen=True)
class Crf:
    """A fitted tagger."""

    centre: Matrix
    weights: Matrix
    biases: Matrix
    transition_scores: Matrix

    @classmethod
    def fit(cls, features: Sequence[Matrix], tags: Sequence[Matrix], tag_count: int) -> Self:
        """Fit to sequences, each with a row of features and a tag for each of its words."""
        lengths = [len(sequence) for sequence in tags]
        all_features = np.concatenate(features)
        centre = all_features.mean(axis=0)
        inputs = _FEATURE_SCALE * (all_features - centre)

        all_tags = np.concatenate(tags)
        true_tags = np.eye(tag_count)[all_tags]
        first_rows = _rows_by_position(lengths)[0]
        later_rows = np.setdiff1d(np.arange(len(all_tags)), first_rows)
        true_transitions = true_tags[later_rows - 1].T @ true_tags[later_rows]

        def unpack(parameters: Matrix) -> list[Matrix]:
            """Return the weights, the biases and the transitions' scores."""
            return np.split(parameters.reshape(-1, tag_count), [len(centre), len(centre) + 1])

        def loss_and_gradient(parameters: Matrix) -> tuple[float, Matrix]:
            weights, biases, transition_scores = unpack(parameters)
            scores = inputs @ weights.astype(inputs.dtype) + biases
            lattice = Lattice.of(scores, transition_scores, lengths)

            true_score = (scores * true_tags).sum() + (transition_scores * true_transitions).sum()
            loss = lattice.log_partition - true_score
            loss += _WEIGHT_PENALTY * (weights**2).sum()
            loss += _TRANSITION_PENALTY * (transition_scores**2).sum()

            tag_errors = lattice.marginals - true_tags
            transition_errors = lattice.expected_transitions(later_rows) - true_transitions
            gradients = [
                inputs.T @ tag_errors.astype(inputs.dtype) + 2 * _WEIGHT_PENALTY * weights,
                tag_errors.sum(axis=0),
                transition_errors + 2 * _TRANSITION_PENALTY * transition_scores,
            ]
            return loss, np.vstack(gradients).ravel()

        zeros = np.zeros((len(centre) + 1 + tag_count) * tag_count)
        options = {"maxiter": _ITERATIONS}
        result = minimize(loss_and_gradient, zeros, jac=True, method="L-BFGS-B", options=options)
        return cls(centre, *unpack(result.x))

    def lattice(self, features: Matrix) -> Lattice:
        """Return the lattice of one sequence."""
        inputs = _FEATURE_SCALE * (features - self.centre)
        scores = inputs @ self.weights + self.biases
        return Lattice.of(scores, self.transition_scores, [len(features)])
