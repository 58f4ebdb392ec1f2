"""Replay's coverage of tau-airline, and the memory of a GRPO step on its longest turns."""

import json
import random
import resource
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from benchmarks.options import BANK_TRIAGE
from learning.environments.environment import Environment, recorded_agent
from learning.environments.episode import Episode
from learning.environments.fidelity import replay_coverage
from learning.environments.replay import Recordings
from learning.environments.settings import EpisodeSettings, ToolSetting
from learning.environments.tool_schemas import inferred_tools
from learning.hardware import keep_freed_memory
from learning.models import lora
from learning.models.policy import load_policy
from learning.rewards.grader import Grader
from learning.rewards.terms import LearnedTerm, Rubric
from learning.training import grpo
from learning.training.backend_setup import backend_for
from learning.training.config import TrainingConfig
from learning.training.optimiser import Optimiser
from learning.training.rollout_collector import RolloutCollector
from learning.training.tokenising import Tokeniser
from learning.types import Conversation, Prompt, Reference, Task
from learning.types.tool_calls import calls_in

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_READING = ("get_", "search_", "list_", "calculate", "think")
_LONGEST_PROMPT = 8000
_TASKS = 2
_GROUP = 8
_NEW_TOKENS = 64


def _coverage(lenders: list[Task], unseen: list[Task]) -> dict[str, int]:
    found = replay_coverage(Recordings(lenders, lambda it: it.startswith(_READING)), unseen)
    totals = sum(map(Counter, found.values()), Counter[str]())
    return {
        "reads": sum(it["calls"] for name, it in found.items() if name.startswith(_READING)),
        **totals,
    }


def _step(conversations: list[Task]) -> dict[str, Any]:
    """On the longest prompts that fit the model, each from another conversation."""
    policy = load_policy(_MODEL)
    longest = []
    by_size = sorted(conversations, key=lambda task: -len(str(task.prompt.continuation)))
    for task in by_size[: 4 * _TASKS]:
        for turn in reversed(task.prompt.conversation.turns):
            prompt = replace(task.prompt, turn=turn)
            size = len(policy.chat.prompt(prompt.messages, prompt.tools))
            said = prompt.recorded_reply.content
            if said and size <= _LONGEST_PROMPT:
                longest.append((size, replace(task, prompt=prompt, reference=Reference.of(said))))
                break
    tasks = [task for _, task in sorted(longest, key=lambda pair: -pair[0])[:_TASKS]]
    config = TrainingConfig(
        group_size=_GROUP,
        max_new_tokens=_NEW_TOKENS,
        max_prompt_tokens=_LONGEST_PROMPT,
        min_spread=1e-9,
    )
    # The gradient takes the memory, and this model's replies here seldom differ in a real reward.
    rng = random.Random(0)
    term = LearnedTerm(name="Random", only_without_reference=False)
    grader = Grader(Rubric(terms=[term]), reward_model=lambda said: [rng.random() for _ in said])
    policy = replace(policy, model=lora.new_adapter(policy.model, config.rank))
    # With no tool marked read-only, an unrecorded call is scored, so no group is dropped.
    collector = RolloutCollector(policy, grader, config, Environment())
    backend = backend_for(policy, config)
    items = Tokeniser(policy.chat, None).tasks(tasks)
    started = time.perf_counter()
    batch = collector.collect(items, backend.sampler(policy.chat.stop_tokens), step=1)
    for group in batch.groups:
        grpo.set_advantages(group, config)
    if grpo.compute_gradients(backend, batch.groups, config, anchor={}):
        Optimiser(policy.model, 1e-4).update(1)
    return {
        "prompt_tokens": [len(item.tokens) for item in items],
        "groups_trained": sum(group.has_advantages for group in batch.groups),
        "dropped": Counter(it.reason for group in batch.groups for it in group.dropped),
        "seconds": round(time.perf_counter() - started),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
    }


def main() -> None:
    keep_freed_memory()
    records = json.loads((BANK_TRIAGE.parent / "tau-airline/gpt-4o-airline.json").read_text())
    tools = inferred_tools(call for record in records for call in calls_in(record["traj"]))
    names = [tool["function"]["name"] for tool in tools]
    tasks = {
        (it["task_id"], it["trial"]): Task(
            f"{it['task_id']}-{it['trial']}",
            Prompt(Conversation(it["traj"], tools), 2),
            episode=True,
        )
        for it in records
    }
    settings = {name: ToolSetting(read_only=name.startswith(_READING)) for name in names}
    environment = Environment(EpisodeSettings(user="recorded", max_turns=100), settings)
    environment.run_episodes(recorded_agent, episodes := [*map(Episode, tasks.values())])
    figures: dict[str, Any] = {
        "exact": sum(episode.added == episode.task.prompt.continuation for episode in episodes)
    }
    for name, held_out in (
        ("held_out_trial", {key for key in tasks if key[1] == 3}),
        ("held_out_tasks", {key for key in tasks if key[0] % 4 == 3}),
    ):
        lenders = [task for key, task in tasks.items() if key not in held_out]
        figures[name] = _coverage(lenders, [tasks[key] for key in held_out])
    print(json.dumps(figures | {"step": _step([*tasks.values()])}))


if __name__ == "__main__":
    main()
