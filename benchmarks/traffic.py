"""Made-up traces of 2 KB, whose words are as unevenly spread as a language's."""

import json
import random
import string
import uuid
from itertools import accumulate
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

BATCH = 100
# This is the start of 2026, in UTC.
FIRST_SECOND = 1_767_225_600
_VOCABULARY_SIZE = 30_000
NANOSECONDS = 10**9
_MESSAGE_ATTRIBUTES = ("llm.input_messages.0", "llm.input_messages.1", "llm.output_messages.0")


def _make_words() -> list[str]:
    """Return random words, the commonest first. Commoner words are shorter."""
    rng = random.Random(0)
    words = []
    for rank in range(_VOCABULARY_SIZE):
        longest = 4 + min(rank // 20, 6)
        letters = rng.choices(string.ascii_lowercase, k=rng.randint(2, longest))
        words.append("".join(letters))
    return words


WORDS = _make_words()
_CUMULATIVE_ZIPF_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def _text_attributes(trace: dict[str, Any]) -> dict[str, str]:
    """Return those of a trace's OpenInference attributes that are text."""
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": trace["model"],
        "user.id": trace["user_id"],
        "tag.tags": json.dumps(trace["tags"]),
        "metadata": json.dumps(trace["metadata"]),
    }
    for prefix, message in zip(_MESSAGE_ATTRIBUTES, trace["messages"], strict=True):
        attributes[f"{prefix}.message.role"] = message["role"]
        attributes[f"{prefix}.message.content"] = message["content"]
    return attributes


class Traffic:
    """Makes traces. Each is ten seconds after the one before, and has a word that no other has."""

    def __init__(self, seed: int) -> None:
        self.count = 0
        self._random = random.Random(seed)
        self._system_prompt = self.text(400)

    @property
    def last_unique_word(self) -> str:
        """Return the word that only the latest trace has."""
        return f"order{self.count}"

    def text(self, characters: int) -> str:
        """Return made-up words of this length in all."""
        words = self._random.choices(WORDS, cum_weights=_CUMULATIVE_ZIPF_WEIGHTS, k=characters // 4)
        return " ".join(words)[:characters]

    def trace(self) -> dict[str, Any]:
        """Return the next trace, in the webhook's format."""
        self.count += 1
        messages = [
            {"role": "system", "content": self._system_prompt},
            {"role": "user", "content": f"{self.last_unique_word} {self.text(600)}"},
            {"role": "assistant", "content": self.text(1036)},
        ]
        return {
            "id": uuid.UUID(int=self._random.getrandbits(128)).hex,
            "messages": messages,
            "model": f"model-{self.count % 3}",
            "user_id": f"user-{self._random.randrange(50_000)}",
            "timestamp": FIRST_SECOND + 10 * self.count,
            "tags": [f"team-{self.count % 10}"],
            "metadata": {"plan": "pro" if self.count % 50 == 0 else "free"},
        }

    def json_batch(self, size: int = BATCH, *, labelled: bool = False) -> bytes:
        """Return traces as JSON lines. If they are labelled, each has a verdict and a score."""
        traces = [self.trace() for _ in range(size)]
        if labelled:
            for trace in traces:
                score = self._random.random()
                trace["labels"] = [{"verdict": "bad" if score < 0.2 else "good"}]
                trace["scores"] = {"quality": score}

        lines = [json.dumps(trace) + "\n" for trace in traces]
        return "".join(lines).encode()

    def otlp_batch(self) -> bytes:
        """Return an OTLP request in OpenInference, which is Phoenix's own convention."""
        request = TracesData()
        spans = request.resource_spans.add().scope_spans.add().spans
        for _ in range(BATCH):
            trace = self.trace()
            start = trace["timestamp"] * NANOSECONDS
            span = spans.add(
                name="ChatCompletion",
                trace_id=bytes.fromhex(trace["id"]),
                span_id=self._random.randbytes(8),
                start_time_unix_nano=start,
                end_time_unix_nano=start + NANOSECONDS,
            )
            for name, text in _text_attributes(trace).items():
                span.attributes.add(key=name).value.string_value = text
            span.attributes.add(key="llm.token_count.prompt").value.int_value = 250
            span.attributes.add(key="llm.token_count.completion").value.int_value = 260
        return request.SerializeToString()

    def chat_requests(self, count: int, **options: object) -> list[bytes]:
        """Return the bodies of chat requests, with `options` as further fields."""
        bodies = []
        for _ in range(count):
            messages = self.trace()["messages"][:-1]
            request = {"model": "bench", "messages": messages, **options}
            bodies.append(json.dumps(request).encode())
        return bodies
