"""What only RL can do: one rubric edit sets a length limit, with no example of a short reply."""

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
from webapp.demo.data import load_data

_LIMIT = 20
_MEASURED_TOKENS = 48
_RELEVANCE = "cross-encoder/ms-marco-MiniLM-L6-v2"
_CONFIG = {"steps": 16, "tasks_per_step": 4, "max_new_tokens": 32, "validation_tasks": 16}
# This default favours short replies by itself, and the gain must come from the edit.
_CONFIG |= {"demote_cut_off": False}


def main() -> None:
    options = parse_options(__doc__, seeds=[0])
    data = load_data(options.data)
    [seed] = options.seeds
    embed = Embedder("sentence-transformers/all-MiniLM-L6-v2")
    others = embed([item.text for item in data.train[:: max(1, len(data.train) // 200)]])

    def on_topic(question: str, reply: str) -> float:
        """Whether the reply is nearer to its question than to four fifths of other messages."""
        asked, said = embed([question, reply])
        return float((others @ said < asked @ said).mean() >= 0.8)

    tokenizer = load_pretrained(AutoTokenizer, _RELEVANCE)
    ranker = load_pretrained(AutoModelForSequenceClassification, _RELEVANCE)

    @torch.inference_mode()
    def relevance(question: str, reply: str) -> float:
        logit = ranker(**tokenizer([question], [reply], return_tensors="pt")).logits[0, 0]
        return float((logit / 4).sigmoid())

    def verifier(score: Callable[[str, str], float]) -> AbstractContextManager[str]:
        return servers.serving(
            "/", lambda it: {"score": score(it["messages"][-1]["content"], it["reply"])}
        )

    with (
        servers.product({"TRACEWHEEL_ALLOWED_NETWORKS": "127.0.0.1"}) as (url, new_key),
        verifier(on_topic) as audit,
        verifier(relevance) as reward,
    ):
        desk = SupportDesk(url, "desk", new_key("desk"), data, seed)
        terms = [
            {"kind": "webhook", "name": "Answers the question", "url": f"{reward}/"},
            {"kind": "webhook", "name": "On topic", "role": "audit", "url": f"{audit}/"},
        ]
        edit = {"kind": "check", "name": "Is brief", "check": "max_words", "limit": _LIMIT}
        desk.product.api("POST", "/rubrics", {"terms": [*terms, edit]})
        desk.serve(160, max_tokens=8)
        desk.product.api("POST", "/runs", {"config": _CONFIG | {"seed": seed}, "gate": False})
        run = finished_run(desk.product, 1)
        figures = dict[str, Any]()
        for stage, candidate in (("before", run["parent"]), ("after", run["candidate"])):
            replies = desk.test_replies(candidate, _MEASURED_TOKENS)
            figures[stage] = {
                "compliance": fmean(len(reply.split()) <= _LIMIT for reply in replies),
                "on_topic": fmean(map(on_topic, desk.test, replies)),
                "distinct": len(set(replies)),
                "examples": list(zip(desk.test, replies, strict=True))[:4],
            }
        history = desk.product.api("GET", "/runs/1")["history"]
    figures["by_step"] = [row["figures"]["terms"] for row in history if row["step"]]
    gain = figures["after"]["compliance"] - figures["before"]["compliance"]
    print(json.dumps({"gain": gain, "examples_shown": run["summary"]["supervised"]} | figures))


if __name__ == "__main__":
    main()
