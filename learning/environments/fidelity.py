"""How well an environment answers conversations that it has not seen."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev

from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.fidelity_records import (
    MessageStyle,
    SimulatedToolCase,
    SimulatedUserCase,
    ToolFidelity,
    UserFidelity,
    UserStyles,
)
from learning.environments.replay import Recordings, whole_conversation
from learning.environments.simulation import simulate_tools, simulate_users
from learning.rewards.check import words_of
from learning.rewards.diversity import mean_similarity, mean_word_vector
from learning.rewards.judge_client import Judge
from learning.rewards.overlap import word_overlap
from learning.types import Conversation, Prompt, Task, text_of
from learning.types.json_values import parse_if_json
from learning.types.tool_calls import ToolCall, answered_calls, calls_in

_CALLS_PER_TOOL = 5
_MAX_USER_CASES = 12
_EXCERPT_CHARACTERS = 600


@dataclass(frozen=True)
class _RealCall:
    """A recorded call and its result, with an episode that starts just before it."""

    episode: Episode
    call: ToolCall
    result: str


def replay_coverage(recordings: Recordings, unseen: Sequence[Task]) -> dict[str, dict[str, int]]:
    """Count each tool's calls, those that a shared result answers, and those it answers right."""
    coverage: dict[str, dict[str, int]] = {}
    for task in unseen:
        messages = whole_conversation(task)
        for turn, call, result_position in answered_calls(messages):
            counts = coverage.setdefault(call.name, {"calls": 0, "answered": 0, "right": 0})
            counts["calls"] += 1

            shared = recordings.shared_result(call, calls_in(messages[:turn]))
            if shared is None:
                continue
            counts["answered"] += 1
            if text_of(shared.result) == text_of(messages[result_position]):
                counts["right"] += 1
    return coverage


def measure_simulated_tools(
    llm: Judge, recordings: Recordings, unseen: Sequence[Task]
) -> dict[str, ToolFidelity]:
    """Compare a few simulated results of each tool with the real ones.

    The baseline to beat is a copy of the most similar recorded call's result.
    """
    calls_by_tool = defaultdict[str, list[_RealCall]](list)
    for task in unseen:
        messages = whole_conversation(task)
        for turn, call, result_position in answered_calls(messages):
            prompt = replace(task.prompt, turn=turn)
            real_call = _RealCall(
                episode=Episode(replace(task, prompt=prompt)),
                call=call,
                result=text_of(messages[result_position]),
            )
            calls_by_tool[call.name].append(real_call)

    return {tool: _measure_tool(llm, recordings, calls) for tool, calls in calls_by_tool.items()}


def _measure_tool(llm: Judge, recordings: Recordings, calls: list[_RealCall]) -> ToolFidelity:
    sample = random.Random(0).sample(calls, min(len(calls), _CALLS_PER_TOOL))
    results = simulate_tools(llm, recordings, [(real.episode, real.call) for real in sample])
    cases = [
        _tool_case(recordings, real, result)
        for real, result in zip(sample, results, strict=True)
        if isinstance(result, str)
    ]
    return ToolFidelity(
        overlap=_mean([case.overlap for case in cases]),
        copy_overlap=_mean([case.copy_overlap for case in cases]),
        same_shape=_mean([case.same_shape for case in cases]),
        cases=cases,
        error=_first_error(results),
    )


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _tool_case(recordings: Recordings, real: _RealCall, simulated: str) -> SimulatedToolCase:
    most_similar = recordings.similar(real.call, count=1)
    copied = text_of(most_similar[0].result) if most_similar else ""
    return SimulatedToolCase(
        trace_id=real.episode.task.trace_id,
        call=real.call.key[:_EXCERPT_CHARACTERS],
        real=real.result[:_EXCERPT_CHARACTERS],
        simulated=simulated[:_EXCERPT_CHARACTERS],
        overlap=word_overlap(simulated, real.result),
        copy_overlap=word_overlap(copied, real.result),
        same_shape=_shape(simulated) == _shape(real.result),
    )


def _shape(result: str) -> object:
    """Return the keys of a JSON object, or else the type of the result."""
    value = parse_if_json(result)
    return sorted(value) if isinstance(value, dict) else type(value)


def measure_simulated_users(llm: Judge, unseen: Sequence[Task]) -> UserFidelity:
    """Compare real users' messages with simulated ones, which are written without seeing them."""
    episodes, real_messages = _hide_user_messages(unseen)
    results = simulate_users(llm, episodes)

    cases = []
    for episode, real, simulated in zip(episodes, real_messages, results, strict=True):
        if isinstance(simulated, str):
            case = SimulatedUserCase(
                trace_id=episode.task.trace_id,
                agent_message=text_of(episode.messages[-1])[-_EXCERPT_CHARACTERS:],
                real=real,
                simulated=simulated,
            )
            cases.append(case)

    styles = UserStyles()
    if cases:
        styles.real = _style([case.real for case in cases])
        styles.simulated = _style([case.simulated for case in cases])
    return UserFidelity(cases=cases, styles=styles, error=_first_error(results))


def _hide_user_messages(tasks: Sequence[Task]) -> tuple[list[Episode], list[str]]:
    """Return episodes that stop just before a user's later message, and the hidden messages."""
    rng = random.Random(0)
    episodes: list[Episode] = []
    hidden_messages = []
    for task in rng.sample(list(tasks), len(tasks)):
        messages = whole_conversation(task)
        user_positions = [
            position for position, message in enumerate(messages) if message["role"] == "user"
        ]
        if len(user_positions) < 2:
            continue

        position = rng.choice(user_positions[1:])
        hidden_messages.append(text_of(messages[position]))
        rest = Conversation(messages[:position] + messages[position + 1 :])
        episodes.append(Episode(replace(task, prompt=Prompt(rest, position))))
        if len(episodes) == _MAX_USER_CASES:
            break
    return episodes, hidden_messages


def _style(messages: list[str]) -> MessageStyle:
    word_lists = [words_of(message) for message in messages]
    lengths = [len(words) for words in word_lists]
    openings = {tuple(words[:2]) for words in word_lists}
    word_vectors = [mean_word_vector([(message, 1)]) for message in messages]
    return MessageStyle(
        words=fmean(lengths),
        spread=pstdev(lengths),
        openings=len(openings),
        similarity=mean_similarity(word_vectors),
    )


def _first_error(results: Sequence[str | EnvironmentFailure]) -> str:
    for result in results:
        if isinstance(result, EnvironmentFailure):
            return result.reason
    return ""
