"""Scores each answer by its agreement with the majority of its group, field by field.

A reply is read as fields: the values of its JSON or of its tool calls, the label that it is, or
else the stems of its words. The group first votes on whether a field is there, and then on its
value. With one vote for both, leaving a field out would win wherever its values differ.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from learning.rewards.leaves import Question, leaves_of
from learning.rewards.meaning.labels import is_label
from learning.rewards.meaning.words import terms_in
from learning.rewards.score import Score
from learning.types import Answer
from learning.types.json_values import parse_if_json
from learning.types.tool_calls import ToolCall, calls_in

_Fields: TypeAlias = dict[Hashable, str]
"""A reply's values, each by its place in the reply."""

_NO_CONTENT = Score(0.0, "It is empty, or only repeats the input.")


def score_consensus(answers: Sequence[Answer]) -> list[Score]:
    """Score each answer against all those to its task. A sample that is alone has no score."""
    positions_by_task = defaultdict[str, list[int]](list)
    for position, answer in enumerate(answers):
        positions_by_task[answer.task.id].append(position)

    scores: dict[int, Score] = {}
    for positions in positions_by_task.values():
        group = [answers[position] for position in positions]
        scores.update(zip(positions, _score_group(group), strict=True))
    return [scores[position] for position in range(len(answers))]


class _Ballot:
    """The votes of one group. A reply with no fields casts none, so it is never the majority."""

    def __init__(self, replies: Sequence[_Fields], counts: Sequence[int]) -> None:
        self._votes = defaultdict[Hashable, Counter[str]](Counter)
        sizes = []
        for fields, count in zip(replies, counts, strict=True):
            if fields:
                sizes += [len(fields)] * count
            for place, value in fields.items():
                self._votes[place][value] += count

        self._voters = len(sizes)
        self._median_size = sorted(sizes)[len(sizes) // 2] if sizes else 0
        self._majority_places = {
            place for place, votes in self._votes.items() if 2 * votes.total() >= self._voters
        }

    def score(self, fields: _Fields) -> Score:
        """Give 1 for the majority's fields with their commonest values, and less for any other."""
        if not fields:
            return _NO_CONTENT

        credit = 0.0
        agreeing = 0
        for place, value in fields.items():
            votes = self._votes[place]
            if place not in self._majority_places:
                credit += votes[value] / self._voters
                continue
            most_votes = max(votes.values())
            credit += votes[value] / most_votes
            if votes[value] == most_votes:
                agreeing += 1

        # Where the replies share few fields, one that has only those must not come first.
        size = max(len(self._majority_places.union(fields)), self._median_size)
        return Score(credit / size, f"It agrees with the majority on {agreeing} of {size} parts.")


def _score_group(group: Sequence[Answer]) -> list[Score]:
    counts = [answer.count for answer in group]
    if sum(counts) < 2:
        return [Score()] * len(group)

    question = Question(group[0].task.prompt.messages)
    replies = [_fields_of(answer, question) for answer in group]
    ballot = _Ballot(replies, counts)
    return [ballot.score(fields) for fields in replies]


def _fields_of(answer: Answer, question: Question) -> _Fields:
    """Return the fields that an answer votes with. Text beside tool calls is ignored."""
    calls = calls_in(answer.trajectory.messages) if answer.trajectory else answer.reply.calls
    if calls:
        return _fields_of_calls(calls)

    text = answer.reply.content.strip()
    if not text or answer.reply.malformed:
        return {}

    value = parse_if_json(text)
    if not isinstance(value, str):
        return {
            ("json", path): _spelling(leaf)
            for path, leaf in leaves_of(value)
            if not question.is_echoed_by(str(leaf))
        }

    if question.is_echoed_by(text):
        return {}
    if is_label(text, answer.task.prompt):
        return {"label": text} if any(map(str.isalnum, text)) else {}
    return {("term", term): "" for term in sorted(terms_in(text))}


def _fields_of_calls(calls: Sequence[ToolCall]) -> _Fields:
    """Return a field for each call and for each argument, whatever the order of the calls."""
    fields: _Fields = {}
    uses = Counter[str]()
    for call in sorted(calls, key=lambda call: call.key):
        uses[call.name] += 1
        place = ("call", call.name, uses[call.name])
        fields[place] = ""
        for path, leaf in leaves_of(call.arguments):
            fields[(*place, path)] = _spelling(leaf)
    return fields


def _spelling(value: Any) -> str:
    """Write a value so that 1 equals 1.0, but neither "1" nor true."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value)
