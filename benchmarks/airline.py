"""Measures replay's coverage of tau-airline, and a GRPO step's memory on its longest turns."""

import json
import random
import resource
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from benchmarks.options import read_airline_records
from learning.environments.environment import Environment, recorded_agent
from learning.environments.episode import Episode
from learning.environments.fidelity import replay_coverage
from learning.environments.replay import Recordings
from learning.environments.settings import EpisodeSettings, ToolSetting
from learning.environments.tool_schemas import inferred_tools
from learning.hardware import keep_freed_memory
from learning.models import lora
from learning.models.policy import Policy, load_policy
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
_READ_ONLY_PREFIXES = ("get_", "search_", "list_", "calculate", "think")
# A system message and the user's first message come before it.
_FIRST_AGENT_TURN = 2
_HELD_OUT_TRIAL = 3
_MAX_PROMPT_TOKENS = 8000
_TASKS = 2
_CONVERSATIONS_SEARCHED = 8
_GROUP_SIZE = 8
_NEW_TOKENS = 64


def _is_read_only(tool_name: str) -> bool:
    return tool_name.startswith(_READ_ONLY_PREFIXES)


def _count_exact_replays(tasks: list[Task], tool_names: list[str]) -> int:
    """Count the conversations that the environment reproduces, given the recorded agent's turns."""
    settings = EpisodeSettings(user="recorded", max_turns=100)
    tool_settings = {name: ToolSetting(read_only=_is_read_only(name)) for name in tool_names}
    episodes = [Episode(task) for task in tasks]
    Environment(settings, tool_settings).run_episodes(recorded_agent, episodes)
    return sum(episode.added == episode.task.prompt.continuation for episode in episodes)


def _coverage(tasks: list[Task], is_held_out: list[bool]) -> dict[str, int]:
    """Count the held-out tasks' calls, and those that the other tasks' recordings answer."""
    recorded = []
    unseen = []
    for task, held_out in zip(tasks, is_held_out, strict=True):
        if held_out:
            unseen.append(task)
        else:
            recorded.append(task)

    recordings = Recordings(recorded, _is_read_only)
    totals = Counter(reads=0)
    for tool_name, counts in replay_coverage(recordings, unseen).items():
        totals.update(counts)
        if _is_read_only(tool_name):
            totals["reads"] += counts["calls"]
    return dict(totals)


def _longest_turns(conversations: list[Task], policy: Policy) -> list[Task]:
    """Return tasks at the longest prompts that fit the model, each from another conversation."""
    longest_first = sorted(
        conversations,
        key=lambda task: len(str(task.prompt.continuation)),
        reverse=True,
    )
    sized_tasks = []
    for task in longest_first[:_CONVERSATIONS_SEARCHED]:
        for turn in reversed(task.prompt.conversation.turns):
            prompt = replace(task.prompt, turn=turn)
            size = len(policy.chat.prompt(prompt.messages, prompt.tools))
            reply = prompt.recorded_reply.content
            if reply and size <= _MAX_PROMPT_TOKENS:
                turn_task = replace(task, prompt=prompt, reference=Reference.of(reply))
                sized_tasks.append((size, turn_task))
                break

    sized_tasks.sort(key=lambda pair: pair[0], reverse=True)
    return [task for _, task in sized_tasks[:_TASKS]]


def _random_grader() -> Grader:
    """Return a grader whose rewards differ, as this model's real ones here seldom do.

    With equal rewards there is no gradient, and it is the gradient that takes the memory.
    """
    rng = random.Random(0)
    term = LearnedTerm(name="Random", only_without_reference=False)
    return Grader(
        Rubric(terms=[term]),
        reward_model=lambda answers: [rng.random() for _ in answers],
    )


def _measure_step(conversations: list[Task]) -> dict[str, Any]:
    """Take one GRPO step on the longest turns, and return its time and its peak memory."""
    policy = load_policy(_MODEL)
    tasks = _longest_turns(conversations, policy)
    config = TrainingConfig(
        group_size=_GROUP_SIZE,
        max_new_tokens=_NEW_TOKENS,
        max_prompt_tokens=_MAX_PROMPT_TOKENS,
        min_spread=1e-9,
    )
    policy = replace(policy, model=lora.new_adapter(policy.model, config.rank))
    # With no tool marked read-only, an unrecorded call is scored, so no group is dropped.
    collector = RolloutCollector(policy, _random_grader(), config, Environment())
    backend = backend_for(policy, config)
    tokenised_tasks = Tokeniser(policy.chat, None).tasks(tasks)

    started = time.perf_counter()
    sampler = backend.sampler(policy.chat.stop_tokens)
    groups = collector.collect(tokenised_tasks, sampler, step=1).groups
    for group in groups:
        grpo.set_advantages(group, config)
    if grpo.compute_gradients(backend, groups, config, anchor={}):
        Optimiser(policy.model, rate=1e-4).update(1)
    seconds = time.perf_counter() - started

    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "prompt_tokens": [len(task.tokens) for task in tokenised_tasks],
        "groups_trained": sum(group.has_advantages for group in groups),
        "dropped": Counter(dropped.reason for group in groups for dropped in group.dropped),
        "seconds": round(seconds),
        "peak_gb": round(peak_bytes / 1e9, 2),
    }


def main() -> None:
    keep_freed_memory()
    records = read_airline_records()
    tools = inferred_tools(call for record in records for call in calls_in(record["traj"]))
    tool_names = [tool["function"]["name"] for tool in tools]

    tasks = []
    for record in records:
        prompt = Prompt(Conversation(record["traj"], tools), _FIRST_AGENT_TURN)
        tasks.append(Task(f"{record['task_id']}-{record['trial']}", prompt, episode=True))

    is_last_trial = [record["trial"] == _HELD_OUT_TRIAL for record in records]
    is_fourth_task = [record["task_id"] % 4 == 3 for record in records]
    results = {
        "exact": _count_exact_replays(tasks, tool_names),
        "held_out_trial": _coverage(tasks, is_last_trial),
        "held_out_tasks": _coverage(tasks, is_fourth_task),
        "step": _measure_step(tasks),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
