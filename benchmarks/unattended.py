"""The whole loop with no click, and a real LLM as the only source of labels and reward."""

import json
import re
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks import servers
from benchmarks.options import parse_options
from benchmarks.support_desk import SupportDesk, finished_run
from learning.models.pretrained import load_pretrained
from webapp.demo.data import load_data

_JUDGE = "google/flan-t5-base"
_TRAFFIC = 240
_TOKENS = 20
_APOLOGY = r"(?i)sorry|apolog"
_TERMS = [
    {"kind": "judge", "name": "Apologises", "criterion": "Does this text contain an apology?"},
    {"kind": "check", "name": "No repetition", "role": "penalty", "check": "no_repetition"},
    {
        "kind": "check",
        "name": "Says sorry",
        "role": "audit",
        "check": "matches",
        "pattern": _APOLOGY,
    },
]
# Only a reply's opening is sampled, so being cut off is no fault.
_CONFIG = {"max_new_tokens": _TOKENS, "demote_cut_off": False, "warm_start_epochs": 1}
_CONFIG |= {"steps": 8, "tasks_per_step": 4, "validation_tasks": 16}


def _judge() -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Behind a chat route. It is too small for JSON, so it gets only the criterion and reply."""
    tokenizer, model = (
        load_pretrained(it, _JUDGE) for it in (AutoTokenizer, AutoModelForSeq2SeqLM)
    )
    yes, no = (tokenizer.encode(word)[0] for word in ("yes", "no"))

    @torch.inference_mode()
    def answer(request: dict[str, Any]) -> dict[str, Any]:
        rules, case = (message["content"] for message in request["messages"])
        [criterion] = re.findall(r"Criterion: (.*)", rules)
        question = f"Text: {json.loads(case)['reply']}\n\n{criterion} Answer yes or no."
        asked = tokenizer(question, return_tensors="pt")
        logits = model(**asked, decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
        verdict = {"choice": "good" if logits[yes] > logits[no] else "bad"}
        return {"choices": [{"message": {"content": json.dumps(verdict)}}]}

    return answer


def main() -> None:
    options = parse_options(__doc__, seeds=[0])
    [seed] = options.seeds
    with servers.serving("/v1/chat/completions", _judge()) as judge:
        settings = {"TRACEWHEEL_JUDGE_URL": f"{judge}/v1", "TRACEWHEEL_JUDGE_MODEL": _JUDGE}
        with servers.product(settings) as (url, new_key):
            desk = SupportDesk(url, "desk", new_key("desk"), load_data(options.data), seed)
            api = desk.product.api
            config = _CONFIG | {"seed": seed}
            api("PUT", "/preferences", {"training_sources": ["judge"]})
            api("POST", "/rubrics", {"terms": _TERMS})
            api("POST", "/rules", {"name": "tone"})
            labels = _TRAFFIC * 9 // 10
            api(
                "PUT",
                "/schedule",
                {"every_minutes": 600, "min_new_labels": labels, "config": config},
            )
            desk.serve(_TRAFFIC, _TOKENS)
            run = finished_run(desk.product, 1)
            release = desk.product.release_of(run["candidate"])
            stages = {"base": "base", "warm_start": run["warm_start"], "final": run["candidate"]}
            replies = {stage: desk.test_replies(it, _TOKENS) for stage, it in stages.items() if it}
    shares = {
        stage: fmean(bool(re.search(_APOLOGY, reply)) for reply in own)
        for stage, own in replies.items()
    }
    figures = {"gain": shares["final"] - shares["base"], "apologises": shares}
    about = {"summary": run["summary"], "gate": [release["status"], release["reason"]]}
    print(json.dumps(figures | about | {"distinct": len(set(replies["final"]))}))


if __name__ == "__main__":
    main()
