"""How well an environment answers conversations that it has not seen."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, pstdev
from typing import Any

from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.replay import Recordings, whole_conversation
from learning.environments.simulation import simulate_tools, simulate_users
from learning.rewards.check import words_of
from learning.rewards.diversity import sameness, wording
from learning.rewards.judge_client import Judge
from learning.rewards.overlap import word_overlap
from learning.types import Conversation, Prompt, Task, text_of
from learning.types.json_values import unwrap
from learning.types.tool_calls import ToolCall, answered_calls, calls_in

_CALLS_A_TOOL = 5
_USERS = 12
_SHOWN = 600


def replay_coverage(recordings: Recordings, unseen: Sequence[Task]) -> dict[str, dict[str, int]]:
    """By tool: its calls, those that a borrowed result answers, and those that it answers right."""
    found = defaultdict[str, dict[str, int]](lambda: {"calls": 0, "answered": 0, "right": 0})
    for messages in map(whole_conversation, unseen):
        for turn, call, position in answered_calls(messages):
            found[call.name]["calls"] += 1
            if lent := recordings.borrowed(call, calls_in(messages[:turn])):
                found[call.name]["answered"] += 1
                found[call.name]["right"] += text_of(lent.result) == text_of(messages[position])
    return dict(found)


def tool_likeness(llm: Judge, recordings: Recordings, unseen: Sequence[Task]) -> dict[str, Any]:
    """By tool. Copying the most similar recorded result is the figure to beat."""
    every = defaultdict[str, list[tuple[Episode, ToolCall, str]]](list)
    for task in unseen:
        messages = whole_conversation(task)
        for turn, call, position in answered_calls(messages):
            episode = Episode(replace(task, prompt=replace(task.prompt, turn=turn)))
            every[call.name].append((episode, call, text_of(messages[position])))
    found = {}
    for tool, own in every.items():
        tried = random.Random(0).sample(own, min(len(own), _CALLS_A_TOOL))
        results = simulate_tools(llm, recordings, [(episode, call) for episode, call, _ in tried])
        cases = [
            _tool_case(recordings, *case, result)
            for case, result in zip(tried, results, strict=True)
            if isinstance(result, str)
        ]
        means = {
            name: fmean(case[name] for case in cases) if cases else None
            for name in ("overlap", "copy_overlap", "same_shape")
        }
        found[tool] = means | {"cases": cases, "error": _first_error(results)}
    return found


def _tool_case(
    recordings: Recordings, episode: Episode, call: ToolCall, real: str, simulated: str
) -> dict[str, Any]:
    copied = "".join(text_of(it.result) for it in recordings.similar(call, 1))
    return {
        "trace_id": episode.task.trace_id,
        "call": call.key[:_SHOWN],
        "real": real[:_SHOWN],
        "simulated": simulated[:_SHOWN],
        "overlap": word_overlap(simulated, real),
        "copy_overlap": word_overlap(copied, real),
        "same_shape": _shape(simulated) == _shape(real),
    }


def _shape(result: str) -> object:
    value = unwrap(result)
    return sorted(value) if isinstance(value, dict) else type(value)


def user_likeness(llm: Judge, unseen: Sequence[Task]) -> dict[str, Any]:
    """Real users' messages beside simulated ones. The simulation is not shown that message."""
    rng = random.Random(0)
    episodes = list[Episode]()
    real = list[str]()
    for task in rng.sample(list(unseen), len(unseen)):
        messages = whole_conversation(task)
        later = [
            position for position, message in enumerate(messages) if message["role"] == "user"
        ][1:]
        if later and len(episodes) < _USERS:
            real.append(text_of(messages[position := rng.choice(later)]))
            others = Conversation([*messages[:position], *messages[position + 1 :]])
            episodes.append(Episode(replace(task, prompt=Prompt(others, position))))
    results = simulate_users(llm, episodes)
    cases = [
        {"trace_id": episode.task.trace_id, "asked": text_of(episode.messages[-1])[-_SHOWN:]}
        | {"real": text, "simulated": result}
        for episode, text, result in zip(episodes, real, results, strict=True)
        if isinstance(result, str)
    ]
    styles = {
        side: _style([case[side] for case in cases]) for side in ("real", "simulated") if cases
    }
    return {"cases": cases, "styles": styles, "error": _first_error(results)}


def _style(messages: list[str]) -> dict[str, float]:
    words = [words_of(message) for message in messages]
    return {
        "words": fmean(map(len, words)),
        "spread": pstdev(map(len, words)),
        "openings": len({tuple(word[:2]) for word in words}),
        "sameness": sameness([wording([(message, 1)]) for message in messages]),
    }


def _first_error(results: Sequence[str | EnvironmentFailure]) -> str:
    return next((result.reason for result in results if isinstance(result, EnvironmentFailure)), "")
