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

from benchmarks.options import DATA, read_json_lines
from benchmarks.servers import TRACEWHEEL, product
from learning.types import Conversation, Prompt, Reply
from webapp.demo.admin import Admin
from webapp.demo.client import GatewayReply

# These are few, since a seed must end within an hour, even on two cores that have no bfloat16.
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
    prompts = []
    for record in records:
        conversation = Conversation(record["messages"])
        for turn in conversation.turns:
            prompt = Prompt(conversation, turn)
            if prompt.recorded_reply.calls:
                prompts.append(prompt)
    return prompts


def _calls_as_text(reply: Reply) -> str:
    """Return a reply's tool calls, without its words, in a form that can be compared."""
    return Reply(calls=reply.calls).text


class CallsBenchmark(Admin):
    """Imports recorded conversations, flags some good, trains, and follows the release."""

    def __init__(self, url: str, project: str, api_key: str, seed: int, data: Path) -> None:
        super().__init__(url, project, api_key, seed)
        self._project = project
        self._data = data
        self._tools: list[Any] = []
        self._live_prompts: list[Prompt] = []
        self._ratings = 0

    def run(self, conversations: int, steps: int, base_accuracy: float | None) -> dict[str, Any]:
        """Return one seed's results. Give `base_accuracy` if an earlier seed has measured it."""
        train_file = self._data / "train.jsonl"
        subprocess.run(
            [TRACEWHEEL, "import", train_file, "--project", self._project],
            check=True,
            stdout=sys.stderr,
        )
        self._product.api("PUT", "/preferences", _PREFERENCES)
        flagged = self._flag(read_json_lines(train_file), _FLAGGED | {"train": conversations})
        self._tools = self._inferred_tools()

        run = self.train(steps=steps)
        summary = run["summary"]
        release = self.release(run)
        promoted = release["status"] == "promoted"
        minutes_to_promotion = self._minutes()

        test = _call_prompts(read_json_lines(self._data / "test.jsonl"))
        final_accuracy = self._accuracy(test, self.champion())
        if promoted and summary["best_step"] == 0:
            # Validation kept no step of GRPO, so the two adapters have the same weights.
            warm_start_accuracy = final_accuracy
        else:
            warm_start_accuracy = self._accuracy(test, run["warm_start"])
        if base_accuracy is None:
            base_accuracy = self._accuracy(test, run["parent"])

        return {
            "seed": self._seed,
            "accuracy": {
                "base": base_accuracy,
                "warm_start": warm_start_accuracy,
                "final": final_accuracy,
            },
            "test_calls": len(test),
            "promoted": promoted,
            "overrides": release["overrides"],
            "flagged_good": flagged,
            "simulated_ratings": self._ratings,
            "preferences": _PREFERENCES,
            "steps": steps,
            "kept_step": summary["best_step"],
            "warm_start_epochs": run["config"]["warm_start_epochs"],
            "validation": [summary["start_score"], summary["best_score"]],
            "coverage": run["coverage"],
            "minutes_to_promotion": minutes_to_promotion,
            "minutes": self._minutes(),
        }

    def _minutes(self) -> float:
        seconds = time.monotonic() - self._started
        return round(seconds / 60, 1)

    def _inferred_tools(self) -> list[dict[str, Any]]:
        """Return the tools that Tracewheel inferred, since the file has no definitions."""
        tools = self._product.api("GET", "/environment")["tools"]
        definitions = [tool["definition"] for tool in tools]
        definitions.sort(key=lambda definition: definition["name"])
        return [{"type": "function", "function": definition} for definition in definitions]

    def _accuracy(self, prompts: Sequence[Prompt], candidate: str) -> float:
        accuracy = fmean(is_right for _, is_right in self._ask(prompts, candidate))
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
                label = {
                    "trace_id": record["id"],
                    "verdict": "good",
                    "source": "simulated",
                    "at_random": True,
                }
                self._product.api("POST", "/feedback", label)
            elif split != "train":
                unflagged.append(record)

        self._live_prompts = _call_prompts(unflagged)
        random.Random(self._seed).shuffle(self._live_prompts)
        return dict(flagged)

    def _ask(self, prompts: Sequence[Prompt], candidate: str | None) -> list[tuple[str, bool]]:
        """Return each reply's id, and whether its call has exactly the recorded arguments."""

        async def ask_one(client: openai.AsyncOpenAI, prompt: Prompt) -> GatewayReply:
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
            return GatewayReply(completion.id, _calls_as_text(Reply.of(message)))

        replies = self._product.for_each(ask_one, prompts, candidate, _AT_ONCE)
        return [
            (reply.id, reply.text == _calls_as_text(prompt.recorded_reply))
            for reply, prompt in zip(replies, prompts, strict=True)
        ]

    def _serve_live_users(self) -> bool:
        batch = self._live_prompts[self._ratings : self._ratings + _LIVE_BATCH]
        for reply_id, is_right in self._ask(batch, candidate=None):
            rating = {
                "trace_id": reply_id,
                "verdict": "good" if is_right else "bad",
                "source": "simulated",
            }
            self._product.api("POST", "/feedback", rating)
        self._ratings += len(batch)
        return bool(batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "coffee-orders")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--steps", type=int, default=_STEPS)
    parser.add_argument("--flagged", type=int, default=_FLAGGED["train"], help="in training")
    options = parser.parse_args()

    runs = []
    base_accuracy = None
    with product() as (url, new_key):
        for seed in options.seeds:
            project = f"coffee-{seed}"
            benchmark = CallsBenchmark(url, project, new_key(project), seed, options.data)
            run = benchmark.run(options.flagged, options.steps, base_accuracy)
            print(json.dumps(run), file=sys.stderr)
            runs.append(run)
            base_accuracy = run["accuracy"]["base"]

    accuracy = {}
    for stage in runs[0]["accuracy"]:
        accuracy[stage] = fmean(run["accuracy"][stage] for run in runs)
    print(json.dumps({"accuracy": accuracy, "runs": runs}))


if __name__ == "__main__":
    main()
