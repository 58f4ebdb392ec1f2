"""Made-up traces of 2 KB, whose words are as unevenly spread as a language's."""

import json
import random
import string
import uuid
from itertools import accumulate
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

BATCH = 100
_FIRST_SECOND = 1_767_225_600
_SPELLER = random.Random(0)
WORDS = [
    "".join(_SPELLER.choices(string.ascii_lowercase, k=_SPELLER.randint(2, 4 + min(rank // 20, 6))))
    for rank in range(30_000)
]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


class Traffic:
    """Each trace is ten seconds after the one before, and has one word that no other has."""

    def __init__(self, seed: int) -> None:
        self.count = 0
        self._random = random.Random(seed)
        self._system = self._text(400)

    def _text(self, size: int) -> str:
        return " ".join(self._random.choices(WORDS, cum_weights=_ZIPF, k=size // 4))[:size]

    def trace(self) -> dict[str, Any]:
        self.count += 1
        texts = (self._system, f"order{self.count} {self._text(600)}", self._text(1036))
        roles = ("system", "user", "assistant")
        return {
            "id": uuid.UUID(int=self._random.getrandbits(128)).hex,
            "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)],
            "model": f"model-{self.count % 3}",
            "user_id": f"user-{self._random.randrange(50_000)}",
            "timestamp": _FIRST_SECOND + 10 * self.count,
            "tags": [f"team-{self.count % 10}"],
            "metadata": {"plan": "pro" if self.count % 50 == 0 else "free"},
        }

    def json_batch(self, size: int = BATCH, judged: bool = False) -> bytes:
        traces = [self.trace() for _ in range(size)]
        for trace in traces if judged else ():
            score = self._random.random()
            trace["labels"] = [{"verdict": "bad" if score < 0.2 else "good"}]
            trace["scores"] = {"quality": score}
        return "".join(json.dumps(trace) + "\n" for trace in traces).encode()

    def otlp_batch(self) -> bytes:
        """In OpenInference, which is Phoenix's own convention."""
        request = TracesData()
        spans = request.resource_spans.add().scope_spans.add().spans
        for trace in (self.trace() for _ in range(BATCH)):
            start = trace["timestamp"] * 10**9
            span = spans.add(name="ChatCompletion", trace_id=bytes.fromhex(trace["id"]))
            span.span_id = self._random.randbytes(8)
            span.start_time_unix_nano = start
            span.end_time_unix_nano = start + 10**9
            texts = {
                "openinference.span.kind": "LLM",
                "llm.model_name": trace["model"],
                "user.id": trace["user_id"],
                "tag.tags": json.dumps(trace["tags"]),
                "metadata": json.dumps(trace["metadata"]),
            }
            places = ("input_messages.0", "input_messages.1", "output_messages.0")
            for place, message in zip(places, trace["messages"], strict=True):
                texts |= {f"llm.{place}.message.{name}": it for name, it in message.items()}
            for name, text in texts.items():
                span.attributes.add(key=name).value.string_value = text
            for name, count in (("prompt", 250), ("completion", 260)):
                span.attributes.add(key=f"llm.token_count.{name}").value.int_value = count
        return request.SerializeToString()

    def chat_requests(self, count: int, **options: object) -> list[bytes]:
        asked = (self.trace()["messages"][:-1] for _ in range(count))
        return [json.dumps({"model": "bench", "messages": it} | options).encode() for it in asked]
