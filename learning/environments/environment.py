"""Runs episodes: the agent takes a turn in each, the environment answers, and so on."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.live_tools import EpisodeCall, call_live
from learning.environments.replay import Recordings, whole_conversation
from learning.environments.settings import EpisodeSettings, Mode, ToolSetting
from learning.environments.simulation import DONE, simulate_tools, simulate_users
from learning.rewards.judge_client import Judge
from learning.rewards.tool_call_check import tool_call_error
from learning.types import Message, Task
from learning.types.tool_calls import RecordedCall, ToolCall, call_id, calls_in

Agent = Callable[[Sequence[Episode]], None]
"""Adds a turn to each episode, or ends it."""

_MALFORMED_CALL = "Error: The tool call cannot be read. Write it again, in the form that was shown."
_NO_MODEL = EnvironmentFailure("No model is set up for the simulation.")


@dataclass(frozen=True)
class _PendingCall:
    """A tool call that waits for its result."""

    episode: Episode
    call: ToolCall
    id: str


@dataclass
class Environment:
    """Answers an agent's tool calls, and speaks for its user."""

    settings: EpisodeSettings = field(default_factory=EpisodeSettings)
    tools: Mapping[str, ToolSetting] = field(default_factory=dict)
    recorded_tasks: Sequence[Task] = ()
    """The training tasks whose recorded results other episodes may reuse."""
    llm: Judge | None = None
    secret: str = field(default="", repr=False)
    current_tools: Callable[[], Mapping[str, ToolSetting]] | None = None
    """Read before live calls, so that they stop at once when a tool is no longer marked safe."""

    def __post_init__(self) -> None:
        self.recordings = Recordings(self.recorded_tasks, self.is_read_only)

    def tool_setting(self, tool: str) -> ToolSetting:
        return self.tools.get(tool) or ToolSetting()

    def is_read_only(self, tool: str) -> bool:
        return self.tool_setting(tool).read_only

    def run_episodes(self, agent: Agent, episodes: Sequence[Episode]) -> None:
        """Let the agent and the environment take turns until every episode has ended."""
        deadline = time.monotonic() + self.settings.max_seconds
        while running := _still_running(episodes):
            agent(running)
            self._respond(_still_running(running))

            for episode in _still_running(running):
                if self._has_reached_limit(episode):
                    episode.ending = "limit"
                elif time.monotonic() > deadline:
                    episode.ending = "limit"
                    episode.out_of_time = True

    def _has_reached_limit(self, episode: Episode) -> bool:
        """Say whether the episode has used up its turns or its tokens.

        Turns count from the user's last message, so that a long conversation can finish.
        """
        turns_in_a_row = 0
        for message in episode.added:
            if message["role"] == "user":
                turns_in_a_row = 0
            elif message["role"] == "assistant":
                turns_in_a_row += 1

        recorded_user_messages = _count_user_messages(episode.task.prompt.continuation)
        extra_user_messages = _count_user_messages(episode.added) - recorded_user_messages
        if max(turns_in_a_row, extra_user_messages) >= self.settings.max_turns:
            return True
        return episode.tokens >= self.settings.max_tokens

    def _respond(self, episodes: list[Episode]) -> None:
        """Answer the agent's latest turn in each episode, as its user or as its tools."""
        calls_by_episode = {}
        waiting_for_user = []
        for episode in episodes:
            calls = episode.added[-1].get("tool_calls") or []
            calls_by_episode[episode] = calls
            if not calls and not episode.has_malformed_call:
                waiting_for_user.append(episode)
        self._respond_as_users(waiting_for_user)

        for episode in episodes:
            if episode.has_malformed_call:
                episode.malformed += 1
                error = _tool_message(call_id(len(episode.messages) - 1), _MALFORMED_CALL)
                episode.add_response(error, source="error")

        # One turn's calls go in order, since an earlier one may change a later one's result.
        most_calls = max(map(len, calls_by_episode.values()), default=0)
        for position in range(most_calls):
            unanswered = {
                episode: calls[position:]
                for episode, calls in calls_by_episode.items()
                if episode.is_running and position < len(calls)
            }
            self._answer_next_calls(unanswered)

    def _answer_next_calls(self, unanswered: Mapping[Episode, list[dict[str, Any]]]) -> None:
        """Answer the first of each episode's unanswered calls."""
        remote_calls = []
        for episode, calls in unanswered.items():
            pending = _PendingCall(
                episode=episode,
                call=ToolCall.of(calls[0]),
                id=str(calls[0].get("id", "")),
            )
            earlier_calls = calls_in(episode.messages)[: -len(calls)]
            if not self._answer_locally(pending, earlier_calls):
                remote_calls.append(pending)
            elif episode.ending:
                # The turn's other writes would have been made too.
                for later_call in map(ToolCall.of, calls[1:]):
                    if not self.is_read_only(later_call.name):
                        episode.writes.append(later_call.key)

        self._answer_remotely(remote_calls, mode="live")
        self._answer_remotely(remote_calls, mode="simulated")

    def _answer_locally(self, pending: _PendingCall, earlier_calls: list[ToolCall]) -> bool:
        """Deal with a call from the recordings. Return False if it is to be live or simulated."""
        episode = pending.episode
        call = pending.call
        setting = self.tool_setting(call.name)
        own_result = self.recordings.own_result(episode.task, call, earlier_calls)

        if own_result is None or setting.mode == "live":
            fault = tool_call_error(call, episode.task.prompt.tools)
            if fault:
                episode.malformed += 1
                error = _tool_message(pending.id, f"Error: {fault}")
                episode.add_response(error, source="error")
                return True

        if not setting.read_only:
            episode.writes.append(call.key)
        if setting.mode == "live":
            return False

        if own_result:
            self._replay(pending, own_result, source="replay")
        elif shared_result := self.recordings.shared_result(call, earlier_calls):
            self._replay(pending, shared_result, source="borrowed")
        elif setting.mode == "simulated":
            return False
        elif setting.read_only and call.key not in episode.task.reference.wanted_calls:
            reason = f"No recording answers a call of {call.name}."
            episode.failure = EnvironmentFailure(reason, unrecorded=True)
        else:
            episode.ending = "unrecorded"
        return True

    def _replay(self, pending: _PendingCall, recorded: RecordedCall, source: str) -> None:
        episode = pending.episode
        result = recorded.result.copy()
        if pending.id:
            result["tool_call_id"] = pending.id
        episode.add_response(result, source)

        recording_ends_here = recorded.last and source == "replay"
        is_write = not self.is_read_only(recorded.call.name)
        if recording_ends_here and (episode.as_recorded or is_write):
            episode.ending = "finished"

    def _answer_remotely(self, remote_calls: list[_PendingCall], mode: Mode) -> None:
        """Answer, as one batch, those of the calls whose tools have this mode."""
        batch = [
            pending for pending in remote_calls if self.tool_setting(pending.call.name).mode == mode
        ]
        if not batch:
            return

        calls = [(pending.episode, pending.call) for pending in batch]
        results = self._call_live_tools(calls) if mode == "live" else self._simulate_tools(calls)
        for pending, result in zip(batch, results, strict=True):
            if isinstance(result, EnvironmentFailure):
                pending.episode.failure = result
            else:
                pending.episode.add_response(_tool_message(pending.id, result), source=mode)

    def _call_live_tools(self, calls: list[EpisodeCall]) -> list[str | EnvironmentFailure]:
        """Make each distinct call once, and return a result for every call."""
        tools = self.current_tools() if self.current_tools else self.tools
        keys = [_deduplication_key(episode, call) for episode, call in calls]
        distinct_calls = dict(zip(keys, calls, strict=True))

        requests = []
        for episode, call in distinct_calls.values():
            setting = tools.get(call.name) or ToolSetting()
            requests.append((setting, (episode, call)))
        results = call_live(requests, self.secret)

        result_by_key = dict(zip(distinct_calls, results, strict=True))
        return [result_by_key[key] for key in keys]

    def _simulate_tools(self, calls: list[EpisodeCall]) -> list[str | EnvironmentFailure]:
        if self.llm is None:
            return [_NO_MODEL] * len(calls)
        return simulate_tools(self.llm, self.recordings, calls)

    def _respond_as_users(self, episodes: list[Episode]) -> None:
        mode = self.settings.user
        to_simulate = []
        for episode in episodes:
            if mode == "none" or episode.task.reference.ends_at_first_reply:
                episode.ending = "finished"
            elif mode == "simulated" and not episode.as_recorded:
                to_simulate.append(episode)
            else:
                _replay_user(episode)
        if to_simulate:
            self._simulate_users(to_simulate)

    def _simulate_users(self, episodes: list[Episode]) -> None:
        if self.llm is None:
            for episode in episodes:
                episode.failure = _NO_MODEL
            return

        results = simulate_users(self.llm, episodes)
        for episode, result in zip(episodes, results, strict=True):
            if isinstance(result, EnvironmentFailure):
                episode.failure = result
            elif result in (DONE, ""):
                episode.ending = "finished"
            else:
                episode.add_response({"role": "user", "content": result}, source="simulated")


def _still_running(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.is_running]


def _count_user_messages(messages: Sequence[Message]) -> int:
    return sum(1 for message in messages if message["role"] == "user")


def _tool_message(tool_call_id: str, text: str) -> Message:
    return {"role": "tool", "tool_call_id": tool_call_id, "content": text}


def _deduplication_key(episode: Episode, call: ToolCall) -> tuple[str, str]:
    # Until an episode writes, it sees the same state as the others of its task.
    state = episode.id if episode.writes else episode.task.id
    return state, call.key


def _replay_user(episode: Episode) -> None:
    """Add the user's next recorded messages, whatever the agent said."""
    recorded = whole_conversation(episode.task)
    user_positions = [
        position for position, message in enumerate(recorded) if message["role"] == "user"
    ]
    already_sent = _count_user_messages(episode.messages)
    if already_sent < len(user_positions):
        start = user_positions[already_sent]
        for message in recorded[start:]:
            if message["role"] == "assistant":
                return
            episode.add_response(message, source="replay")
    episode.ending = "finished"


def recorded_agent(episodes: Sequence[Episode]) -> None:
    """Take in each episode the next turn that production recorded."""
    for episode in episodes:
        recorded = episode.task.prompt.continuation
        recorded_turns = [message for message in recorded if message["role"] == "assistant"]
        turns_taken = episode.trajectory.turns
        if turns_taken < len(recorded_turns):
            episode.added.append(recorded_turns[turns_taken])
        else:
            episode.ending = "finished"
