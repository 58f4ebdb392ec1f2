"""Scores a JSON reply field by field, without its reference.

A tagger learns from the references which words of an input belong in which field. A classifier
learns each field that is a choice, such as an intent. Together they give each value's chance of
being right, and the number of values that the right reply has.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from learning.rewards.reward_model.fields.crf import Crf, Lattice, Matrix
from learning.rewards.reward_model.fields.layout import (
    CopiedValue,
    Layout,
    ParsedReply,
    Path,
    Tag,
    find_all,
)
from learning.rewards.reward_model.types import Embed, EmbeddedWords
from learning.rewards.terms import MIN_REFERENCES
from learning.types import Answer
from learning.types.json_values import parse_if_json

_MIN_JSON_SHARE = 0.8
_MAX_CHARACTERS_FITTED = 120_000
_MAX_TAGS = 200
_QUERIES_AT_ONCE = 64
_UNTAGGED = 0
_ABSENT = ""
_SHAPE_WEIGHT = 0.3
_TOPIC_WEIGHT = 0.5
_INVERSE_PENALTY = 30
_MIN_SAME_CASE_SHARE = 0.9
_CREDIT_IF_FLAGGED_BAD = 0.5


class _Example(NamedTuple):
    query: str
    reference: Any


class _Place(NamedTuple):
    """Where a value stands in a query, by the positions of its first and last words."""

    first: int
    last: int


@dataclass(frozen=True)
class _Prediction:
    """What the model expects of the right reply to one query."""

    query: str
    words: EmbeddedWords
    lattice: Lattice
    choices: dict[Path, dict[str, float]]
    """The probability of each value of each field that is not copied."""
    value_count: float


class FieldModel:
    """Predicts the field F1 that a reply would have against its reference."""

    def __init__(self, embed: Embed, examples: Sequence[_Example], layout: Layout) -> None:
        self._embed = embed
        self._layout = layout
        queries = [example.query for example in examples]
        references = [layout.parse(example.reference) for example in examples]
        self._keeps_case = _keeps_case(queries, references)

        tag_counts = Counter(value.tag for reply in references for value in reply.copied)
        common_tags = [tag for tag, _ in tag_counts.most_common(_MAX_TAGS)]
        self._tag_numbers: dict[Tag, int] = {
            tag: number for number, tag in enumerate(common_tags, _UNTAGGED + 1)
        }

        topics = embed(queries)
        features = []
        tags = []
        for position, words in enumerate(embed.words(queries)):
            query = queries[position]
            features.append(_word_features(query, words, topics[position]))
            tags.append(self._tags(query, words, references[position]))
        self._tagger = Crf.fit(features, tags, len(common_tags) + 1)

        self._classifiers = {}
        for path in sorted({path for reply in references for path in reply.choices}):
            values = [reply.choices.get(path, _ABSENT) for reply in references]
            self._classifiers[path] = _fit_classifier(topics, values)

    @classmethod
    def fit(cls, embed: Embed, good_answers: Sequence[Answer]) -> Self | None:
        """Fit a model, or return None unless the good replies are JSON with copied values."""
        examples = []
        for answer in good_answers:
            query = answer.task.prompt.query
            reference = parse_if_json(answer.reply.content)
            if query.strip() and not isinstance(reference, str):
                examples.append(_Example(query, reference))
        if len(examples) < max(MIN_REFERENCES, _MIN_JSON_SHARE * len(good_answers)):
            return None

        examples = _latest_within_budget(examples)
        queries = [example.query for example in examples]
        layout = Layout.of(queries, [example.reference for example in examples])
        if not layout.copied_paths:
            return None
        return cls(embed, examples, layout)

    def __call__(self, answers: Sequence[Answer]) -> Matrix:
        """Return each answer's score. A reply that is not JSON gets 0."""
        positions_by_query: dict[str, list[int]] = {}
        for position, answer in enumerate(answers):
            positions_by_query.setdefault(answer.task.prompt.query, []).append(position)
        queries = [query for query in positions_by_query if query.strip()]

        scores = np.zeros(len(answers))
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            for prediction in self._predict(queries[start : start + _QUERIES_AT_ONCE]):
                for position in positions_by_query[prediction.query]:
                    scores[position] = self._score(answers[position], prediction)
        return scores

    def _predict(self, queries: Sequence[str]) -> list[_Prediction]:
        topics = self._embed(queries)
        probabilities = {
            path: classifier.predict_proba(topics) for path, classifier in self._classifiers.items()
        }

        predictions = []
        for position, words in enumerate(self._embed.words(queries)):
            query = queries[position]
            lattice = self._tagger.lattice(_word_features(query, words, topics[position]))
            value_count = lattice.expected_spans()[_UNTAGGED + 1 :].sum()

            choices = {}
            for path, classifier in self._classifiers.items():
                chances = dict(zip(classifier.classes_, probabilities[path][position], strict=True))
                choices[path] = chances
                value_count += 1 - chances.get(_ABSENT, 0)
            predictions.append(_Prediction(query, words, lattice, choices, value_count))
        return predictions

    def _score(self, answer: Answer, prediction: _Prediction) -> float:
        value = parse_if_json(answer.reply.content)
        if isinstance(value, str):
            return 0.0
        reply = self._layout.parse(value)

        right_values = 0.0
        for copied, times_given in Counter(reply.copied).items():
            right_values += min(times_given, self._expected_copies(copied, prediction))
        for path, choice in reply.choices.items():
            right_values += prediction.choices.get(path, {}).get(choice, 0)

        given_values = len(reply.copied) + len(reply.choices) + reply.strays
        if not given_values:
            f1 = max(0.0, 1 - prediction.value_count)
        else:
            f1 = 2 * right_values / (given_values + prediction.value_count)

        reference = answer.task.reference
        outvoted = [worse for _, worse in reference.preferences]
        if value in [parse_if_json(bad.content) for bad in (*reference.bad_replies, *outvoted)]:
            f1 *= _CREDIT_IF_FLAGGED_BAD
        return min(1.0, f1)

    def _expected_copies(self, value: CopiedValue, prediction: _Prediction) -> float:
        """Return how many times the right reply is expected to hold this value."""
        tag = self._tag_numbers.get(value.tag)
        if tag is None:
            return 0.0
        places = self._places(value, prediction.query, prediction.words)
        return sum(prediction.lattice.span_probability(tag, *place) for place in places)

    def _places(self, value: CopiedValue, query: str, words: EmbeddedWords) -> list[_Place]:
        """Return the runs of whole words that spell the value."""
        starts = [start for start, _ in words.spans]
        ends = [end for _, end in words.spans]

        places = []
        for match in find_all(value.text, query):
            if self._keeps_case and match[0] != value.text:
                continue
            first = bisect_left(starts, match.start())
            last = bisect_right(ends, match.end()) - 1
            if first <= last and (starts[first], ends[last]) == match.span():
                places.append(_Place(first, last))
        return places

    def _tags(self, query: str, words: EmbeddedWords, reference: ParsedReply) -> Matrix:
        """Return each word's tag. Long values go first, since a short one may recur in them."""
        tags = np.full(len(words.spans), _UNTAGGED)
        for value in sorted(reference.copied, key=lambda value: -len(value.text)):
            for first, last in self._places(value, query, words):
                if (tags[first : last + 1] == _UNTAGGED).all():
                    tags[first : last + 1] = self._tag_numbers.get(value.tag, _UNTAGGED)
                    break
        return tags


def _latest_within_budget(examples: list[_Example]) -> list[_Example]:
    lengths = [len(example.query) for example in reversed(examples)]
    count = np.searchsorted(np.cumsum(lengths), _MAX_CHARACTERS_FITTED, side="right")
    return examples[-count:]


def _keeps_case(queries: Sequence[str], references: Sequence[ParsedReply]) -> bool:
    """Say whether the references copy values in the letter case that the input has."""
    has_same_case = []
    for query, reference in zip(queries, references, strict=True):
        for value in reference.copied:
            if find_all(value.text, query):
                has_same_case.append(value.text in query)
    return sum(has_same_case) >= _MIN_SAME_CASE_SHARE * len(has_same_case)


def _word_features(query: str, words: EmbeddedWords, topic: Matrix) -> Matrix:
    """Return each word's embedding, its shape, which that may have lost, and the query's topic."""
    shapes = []
    for position, (start, end) in enumerate(words.spans):
        word = query[start:end]
        is_first = position == 0
        is_last = position == len(words.spans) - 1
        is_name = word[0].isupper() and not is_first
        shapes.append([is_name, word.isdigit(), not word.isalnum(), is_first, is_last])

    topics = np.tile(topic, (len(shapes), 1))
    parts = [words.vectors, _SHAPE_WEIGHT * np.array(shapes), _TOPIC_WEIGHT * topics]
    return np.hstack(parts, dtype=np.float32)


def _fit_classifier(topics: Matrix, values: list[str]) -> Any:
    if len(set(values)) == 1:
        return DummyClassifier().fit(topics, values)
    return LogisticRegression(C=_INVERSE_PENALTY, max_iter=200).fit(topics, values)
