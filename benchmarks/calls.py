"""Trains an agent's next tool call from conversations flagged good, on default settings."""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import openai

from benchmarks.options import BANK_TRIAGE
from benchmarks.servers import TRACEWHEEL, product
from learning.types import Conversation, Prompt
from learning.types import Reply as Turn
from webapp.demo.admin import Admin
from webapp.demo.client import GatewayReply

# Few, since a seed has an hour, even on two cores that have no bfloat16.
_FLAGGED = {"train": 40, "validation": 12, "held-out": 22}
_STEPS = 1
_LIVE_BATCH = 24
_AT_ONCE = 48
_MAX_TOKENS = 160
_PREFERENCES = {
    "training_sources": ["simulated"],
    # A new project's rule ramps up over an hour, and waits another for each rating.
    "release_rule": {"offline_gain": False, "live_source": "simulated", "auto_promote": True},
}


def _call_prompts(records: Sequence[dict[str, Any]]) -> list[Prompt]:
    """Return a prompt for each turn at which the recorded agent called a tool."""
    conversations = [Conversation(record["messages"]) for record in records]
    prompts = [Prompt(whole, turn) for whole in conversations for turn in whole.turns]
    return [prompt for prompt in prompts if prompt.recorded_reply.calls]


def _read(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


class CallsBenchmark(Admin):
    def __init__(self, url: str, project: str, api_key: str, seed: int, data: Path) -> None:
        super().__init__(url, project, api_key, seed)
        self._project = project
        self._data = data
        self._tools: list[Any] = []
        self._live: list[Prompt] = []
        self._ratings = 0

    def play(self, conversations: int, steps: int, base: float | None) -> dict[str, Any]:
        """`base` is the base model's accuracy, where an earlier seed has measured it."""
        file = self._data / "train.jsonl"
        subprocess.run(
            [TRACEWHEEL, "import", file, "--project", self._project], check=True, stdout=2
        )
        self._product.api("PUT", "/preferences", _PREFERENCES)
        flagged = self._flag(_read(file), _FLAGGED | {"train": conversations})
        # The file has no definitions, so the app offers those that Tracewheel inferred.
        seen = self._product.api("GET", "/environment")["tools"]
        definitions = sorted((tool["definition"] for tool in seen), key=lambda tool: tool["name"])
        self._tools = [{"type": "function", "function": own} for own in definitions]

        run = self.train(steps=steps)
        release = self.release(run)
        minutes = (time.monotonic() - self._started) / 60

        test = _call_prompts(_read(self._data / "test.jsonl"))
        promoted = release["status"] == "promoted"
        final = self._accuracy(test, self.champion())
        # Where validation kept no step of GRPO, the two adapters have the same weights.
        same = promoted and run["summary"]["best_step"] == 0
        warm_start = final if same else self._accuracy(test, run["warm_start"])
        if base is None:
            base = self._accuracy(test, run["parent"])
        return {
            "seed": self._seed,
            "accuracy": {"base": base, "warm_start": warm_start, "final": final},
            "test_calls": len(test),
            "promoted": promoted,
            "overrides": release["overrides"],
            "flagged_good": flagged,
            "simulated_ratings": self._ratings,
            "preferences": _PREFERENCES,
            "steps": steps,
            "kept_step": run["summary"]["best_step"],
            "warm_start_epochs": run["config"]["warm_start_epochs"],
            "validation": [run["summary"]["start_score"], run["summary"]["best_score"]],
            "coverage": run["coverage"],
            "minutes_to_promotion": round(minutes, 1),
            "minutes": round((time.monotonic() - self._started) / 60, 1),
        }

    def _accuracy(self, prompts: Sequence[Prompt], candidate: str) -> float:
        accuracy = fmean(right for _, right in self._ask(prompts, candidate))
        self._say(f"{candidate} got {accuracy:.1%} of {len(prompts)} test calls right")
        return accuracy

    def _flag(self, records: list[dict[str, Any]], wanted: dict[str, int]) -> dict[str, int]:
        """Flag conversations at random. The others outside the training split are live users."""
        splits = self._product.splits({record["id"] for record in records})
        flagged = Counter[str]()
        unflagged = []
        for record in random.Random(self._seed).sample(records, len(records)):
            split = splits[record["id"]]
            if flagged[split] < wanted[split]:
                flagged[split] += 1
                label = {"verdict": "good", "source": "simulated", "at_random": True}
                self._product.api("POST", "/feedback", label | {"trace_id": record["id"]})
            elif split != "train":
                unflagged.append(record)
        self._live = _call_prompts(unflagged)
        random.Random(self._seed).shuffle(self._live)
        return dict(flagged)

    def _ask(self, prompts: Sequence[Prompt], candidate: str | None) -> list[tuple[str, bool]]:
        """Return each reply's id, and whether its call has exactly the recorded arguments."""

        async def one(client: openai.AsyncOpenAI, prompt: Prompt) -> GatewayReply:
            messages: Any = prompt.messages
            completion = await client.chat.completions.create(
                model=self._project,
                messages=messages,
                tools=self._tools,
                temperature=0,
                max_tokens=_MAX_TOKENS,
                user=f"user-{id(prompt)}",
            )
            message: Any = completion.choices[0].message.model_dump()
            return GatewayReply(completion.id, Turn(calls=Turn.of(message).calls).text)

        replies = self._product.for_each(one, prompts, candidate, _AT_ONCE)
        return [
            (reply.id, reply.text == Turn(calls=prompt.recorded_reply.calls).text)
            for reply, prompt in zip(replies, prompts, strict=True)
        ]

    def _serve_live_users(self) -> bool:
        batch = self._live[self._ratings : self._ratings + _LIVE_BATCH]
        for reply_id, right in self._ask(batch, None):
            rating = {"verdict": "good" if right else "bad", "source": "simulated"}
            self._product.api("POST", "/feedback", rating | {"trace_id": reply_id})
        self._ratings += len(batch)
        return bool(batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=BANK_TRIAGE.with_name("coffee-orders"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--steps", type=int, default=_STEPS)
    parser.add_argument("--flagged", type=int, default=_FLAGGED["train"], help="in training")
    options = parser.parse_args()
    runs: list[dict[str, Any]] = []
    with product() as (url, new_key):
        for seed in options.seeds:
            name = f"coffee-{seed}"
            benchmark = CallsBenchmark(url, name, new_key(name), seed, options.data)
            base = runs[0]["accuracy"]["base"] if runs else None
            runs.append(benchmark.play(options.flagged, options.steps, base))
            print(json.dumps(runs[-1]), file=sys.stderr)
    accuracy = {
        stage: fmean(run["accuracy"][stage] for run in runs) for stage in runs[0]["accuracy"]
    }
    print(json.dumps({"accuracy": accuracy, "runs": runs}))


if __name__ == "__main__":
    main()
