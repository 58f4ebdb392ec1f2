"""Measures what only RL can do: learn a rubric's length limit with no example of a short reply."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks import servers
from benchmarks.options import parse_options
from benchmarks.support_desk import SupportDesk, finished_run
from learning.models.pretrained import load_pretrained
from learning.rewards.reward_model.embedder import Embedder
from webapp.demo.data import DemoData, load_data

_MAX_WORDS = 20
_TRAFFIC = 160
_MEASURED_TOKENS = 48
_EXAMPLES = 4
_OTHER_MESSAGES = 200
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_RELEVANCE_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
_CONFIG = {
    "steps": 16,
    "tasks_per_step": 4,
    "max_new_tokens": 32,
    "validation_tasks": 16,
    # The default favours short replies by itself, and the gain must come from the edit.
    "demote_cut_off": False,
}

# Given a question and a reply, a scorer returns a number from 0 to 1.
_Scorer = Callable[[str, str], float]


def _on_topic_scorer(data: DemoData) -> _Scorer:
    """Score 1 for a reply that is nearer to its question than to four fifths of other messages."""
    embed = Embedder(_EMBEDDER)
    stride = max(1, len(data.train) // _OTHER_MESSAGES)
    other_vectors = embed([item.text for item in data.train[::stride]])

    def score(question: str, reply: str) -> float:
        question_vector, reply_vector = embed([question, reply])
        is_further = other_vectors @ reply_vector < question_vector @ reply_vector
        return float(is_further.mean() >= 0.8)

    return score


def _relevance_scorer() -> _Scorer:
    """Score a reply by how well a search ranker thinks that it answers the question."""
    tokenizer = load_pretrained(AutoTokenizer, _RELEVANCE_MODEL)
    ranker = load_pretrained(AutoModelForSequenceClassification, _RELEVANCE_MODEL)

    @torch.inference_mode()
    def score(question: str, reply: str) -> float:
        inputs = tokenizer([question], [reply], return_tensors="pt")
        logit = ranker(**inputs).logits[0, 0]
        return float((logit / 4).sigmoid())

    return score


def _serving_webhook(score: _Scorer) -> AbstractContextManager[str]:
    """Serve a scorer as a rubric's webhook term."""

    def answer(request: dict[str, Any]) -> dict[str, float]:
        question = request["messages"][-1]["content"]
        return {"score": score(question, request["reply"])}

    return servers.serving("/", answer)


def _measure(desk: SupportDesk, candidate: str, on_topic: _Scorer) -> dict[str, Any]:
    replies = desk.test_replies(candidate, _MEASURED_TOKENS)
    exchanges = list(zip(desk.test_messages, replies, strict=True))
    return {
        "compliance": fmean(len(reply.split()) <= _MAX_WORDS for reply in replies),
        "on_topic": fmean(on_topic(question, reply) for question, reply in exchanges),
        "distinct": len(set(replies)),
        "examples": exchanges[:_EXAMPLES],
    }


def main() -> None:
    options = parse_options(__doc__, seeds=[0])
    [seed] = options.seeds
    data = load_data(options.data)
    on_topic = _on_topic_scorer(data)
    relevance = _relevance_scorer()

    with (
        servers.product({"TRACEWHEEL_ALLOWED_NETWORKS": "127.0.0.1"}) as (url, new_key),
        _serving_webhook(on_topic) as audit_url,
        _serving_webhook(relevance) as reward_url,
    ):
        desk = SupportDesk(url, "desk", new_key("desk"), data, seed)
        terms = [
            {"kind": "webhook", "name": "Answers the question", "url": f"{reward_url}/"},
            {"kind": "webhook", "name": "On topic", "role": "audit", "url": f"{audit_url}/"},
            # This term is the edit.
            {"kind": "check", "name": "Is brief", "check": "max_words", "limit": _MAX_WORDS},
        ]
        desk.product.api("POST", "/rubrics", {"terms": terms})
        desk.serve(_TRAFFIC, max_tokens=8)

        desk.product.api("POST", "/runs", {"config": _CONFIG | {"seed": seed}, "gate": False})
        run = finished_run(desk.product, number=1)
        before = _measure(desk, run["parent"], on_topic)
        after = _measure(desk, run["candidate"], on_topic)
        history = desk.product.api("GET", "/runs/1")["history"]

    results = {
        "gain": after["compliance"] - before["compliance"],
        "examples_shown": run["summary"]["supervised"],
        "before": before,
        "after": after,
        "by_step": [row["figures"]["terms"] for row in history if row["step"]],
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
