"""Runs the whole loop with no click, and a real LLM as the only source of labels and reward."""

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
_CONFIG = {
    "max_new_tokens": _TOKENS,
    # Only a reply's opening is sampled, so being cut off is no fault.
    "demote_cut_off": False,
    "warm_start_epochs": 1,
    "steps": 8,
    "tasks_per_step": 4,
    "validation_tasks": 16,
}


def _load_judge() -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return a function that answers a judge's chat request.

    The model is too small to read or write JSON, so it gets only the criterion and the reply.
    """
    tokenizer = load_pretrained(AutoTokenizer, _JUDGE)
    model = load_pretrained(AutoModelForSeq2SeqLM, _JUDGE)
    yes_token = tokenizer.encode("yes")[0]
    no_token = tokenizer.encode("no")[0]

    @torch.inference_mode()
    def choice_for(criterion: str, reply: str) -> str:
        question = f"Text: {reply}\n\n{criterion} Answer yes or no."
        inputs = tokenizer(question, return_tensors="pt")
        logits = model(**inputs, decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
        return "good" if logits[yes_token] > logits[no_token] else "bad"

    def answer(request: dict[str, Any]) -> dict[str, Any]:
        instructions, data = request["messages"]
        [criterion] = re.findall(r"Criterion(?: c1)?: (.*)", instructions["content"])
        case = json.loads(data["content"])

        verdict: dict[str, Any]
        if "replies" in case:
            replies = case["replies"].items()
            verdict = {"c1": {name: choice_for(criterion, reply) for name, reply in replies}}
        else:
            verdict = {"choice": choice_for(criterion, case["reply"])}
        return {"choices": [{"message": {"content": json.dumps(verdict)}}]}

    return answer


def _set_up(desk: SupportDesk, seed: int) -> None:
    """Have the judge label all traffic, and a run start once it has labelled nine tenths."""
    timetable = {
        "every_minutes": 600,
        "min_new_labels": _TRAFFIC * 9 // 10,
        "config": _CONFIG | {"seed": seed},
    }
    desk.product.api("PUT", "/preferences", {"training_sources": ["judge"]})
    desk.product.api("POST", "/rubrics", {"terms": _TERMS})
    desk.product.api("POST", "/rules", {"name": "tone"})
    desk.product.api("PUT", "/schedule", timetable)


def _measure(desk: SupportDesk) -> dict[str, Any]:
    """Send traffic, wait for the run that follows, and measure how often each stage apologises."""
    desk.serve(_TRAFFIC, _TOKENS)
    run = finished_run(desk.product, number=1)
    release = desk.product.release_of(run["candidate"])

    candidates = {"base": "base", "warm_start": run["warm_start"], "final": run["candidate"]}
    replies = {}
    apology_rates = {}
    for stage, candidate in candidates.items():
        if candidate:
            replies[stage] = desk.test_replies(candidate, _TOKENS)
            apologises = [bool(re.search(_APOLOGY, reply)) for reply in replies[stage]]
            apology_rates[stage] = fmean(apologises)

    return {
        "gain": apology_rates["final"] - apology_rates["base"],
        "apologises": apology_rates,
        "summary": run["summary"],
        "gate": [release["status"], release["reason"]],
        "distinct": len(set(replies["final"])),
    }


def main() -> None:
    options = parse_options(__doc__, seeds=[0])
    [seed] = options.seeds
    with servers.serving("/v1/chat/completions", _load_judge()) as judge_url:
        settings = {"TRACEWHEEL_JUDGE_URL": f"{judge_url}/v1", "TRACEWHEEL_JUDGE_MODEL": _JUDGE}
        with servers.product(settings) as (url, new_key):
            desk = SupportDesk(url, "desk", new_key("desk"), load_data(options.data), seed)
            _set_up(desk, seed)
            results = _measure(desk)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
