"""Plays episodes: the agent takes a turn in each, the environment answers, and so on."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.live_tools import Asked, call_live
from learning.environments.replay import Recordings, whole_conversation
from learning.environments.settings import EpisodeSettings, ToolSetting
from learning.environments.simulation import DONE, simulate_tools, simulate_users
from learning.rewards.judge_client import Judge
from learning.rewards.tool_call_check import fault_in
from learning.types import Message, Task
from learning.types.tool_calls import RecordedCall, ToolCall, call_id, calls_in

Agent = Callable[[Sequence[Episode]], None]
"""Adds a turn to each episode, or ends it."""
_GARBLED = "Error: The tool call cannot be read. Write it again, in the form that was shown."
_NO_MODEL = EnvironmentFailure("No model is set up for the simulation.")


@dataclass
class Environment:
    settings: EpisodeSettings = field(default_factory=EpisodeSettings)
    tools: Mapping[str, ToolSetting] = field(default_factory=dict)
    lenders: Sequence[Task] = ()
    """The training tasks whose recordings others may borrow."""
    llm: Judge | None = None
    secret: str = field(default="", repr=False)
    current_tools: Callable[[], Mapping[str, ToolSetting]] | None = None
    """Asked before live calls, so that taking back "safe" stops them at once."""

    def __post_init__(self) -> None:
        self.recordings = Recordings(self.lenders, self.is_read_only)

    def setting_of(self, tool: str) -> ToolSetting:
        return self.tools.get(tool) or ToolSetting()

    def is_read_only(self, tool: str) -> bool:
        return self.setting_of(tool).read_only

    def play(self, agent: Agent, episodes: Sequence[Episode]) -> None:
        deadline = time.monotonic() + self.settings.max_seconds
        while going := [episode for episode in episodes if episode.going]:
            agent(going)
            self._answer([it for it in going if it.going])
            for episode in (it for it in going if it.going):
                if (spent := self._is_spent(episode)) or time.monotonic() > deadline:
                    episode.ending = "limit"
                    episode.out_of_time = not spent

    def _is_spent(self, episode: Episode) -> bool:
        """Turns count from the user's last message, so that a long conversation can finish."""
        roles = [it["role"] for it in episode.added]
        turns = [*takewhile(lambda it: it != "user", reversed(roles))].count("assistant")
        recorded = sum(it["role"] == "user" for it in episode.task.prompt.continuation)
        too_long = max(turns, roles.count("user") - recorded) >= self.settings.max_turns
        return too_long or episode.tokens >= self.settings.max_tokens

    def _answer(self, episodes: list[Episode]) -> None:
        calls = {episode: episode.added[-1].get("tool_calls") or [] for episode in episodes}
        self._play_users(
            [episode for episode in episodes if not (calls[episode] or episode.garbled)]
        )
        for episode in (episode for episode in episodes if episode.garbled):
            episode.malformed += 1
            name = call_id(len(episode.messages) - 1)
            episode.hear(_result(name, _GARBLED), "error")
        # One turn's calls go in order, since an earlier one may change a later one's result.
        for number in range(max(map(len, calls.values()), default=0)):
            due = {it: own[number:] for it, own in calls.items() if it.going and own[number:]}
            elsewhere = {}
            for episode, (written, *later) in due.items():
                call = ToolCall.of(written)
                name = str(written.get("id", ""))
                earlier = calls_in(episode.messages)[: -1 - len(later)]
                if not self._answer_at_once(episode, call, name, earlier):
                    elsewhere[episode] = (call, name)
                elif episode.ending:
                    # The turn's other writes would have been made too.
                    rest = map(ToolCall.of, later)
                    episode.writes += [it.key for it in rest if not self.is_read_only(it.name)]
            for mode, ask in (("live", self._live), ("simulated", self._simulated)):
                asked = [
                    (episode, call)
                    for episode, (call, _) in elsewhere.items()
                    if self.setting_of(call.name).mode == mode
                ]
                for (episode, _), result in zip(asked, ask(asked) if asked else [], strict=True):
                    if isinstance(result, EnvironmentFailure):
                        episode.failure = result
                    else:
                        episode.hear(_result(elsewhere[episode][1], result), mode)

    def _answer_at_once(
        self, episode: Episode, call: ToolCall, name: str, earlier: list[ToolCall]
    ) -> bool:
        """False where a live tool or the simulation has to."""
        setting = self.setting_of(call.name)
        own = self.recordings.own(episode.task, call, earlier)
        if (own is None or setting.mode == "live") and (
            fault := fault_in(call, episode.task.prompt.tools)
        ):
            episode.malformed += 1
            episode.hear(_result(name, f"Error: {fault}"), "error")
            return True
        if not setting.read_only:
            episode.writes.append(call.key)
        if setting.mode == "live":
            return False
        if found := own or self.recordings.borrowed(call, earlier):
            self._replay(episode, found, name, "replay" if own else "borrowed")
        elif setting.mode == "simulated":
            return False
        elif setting.read_only and call.key not in episode.task.reference.wanted_calls:
            reason = f"No recording answers a call of {call.name}."
            episode.failure = EnvironmentFailure(reason, unrecorded=True)
        else:
            episode.ending = "unrecorded"
        return True

    def _replay(self, episode: Episode, found: RecordedCall, name: str, source: str) -> None:
        result = found.result.copy()
        if name:
            result["tool_call_id"] = name
        episode.hear(result, source)
        ended_here = found.last and source == "replay"
        if ended_here and (episode.as_recorded or not self.is_read_only(found.call.name)):
            episode.ending = "finished"

    def _live(self, asked: list[Asked]) -> list[str | EnvironmentFailure]:
        now = self.current_tools() if self.current_tools else self.tools

        def sharing(episode: Episode, call: ToolCall) -> tuple[str, ...]:
            # Until an episode writes, it sees the same state as the others of its task.
            return (episode.id if episode.writes else episode.task.id, call.key)

        distinct = {sharing(*it): it for it in asked}
        calls = [(now.get(it[1].name) or ToolSetting(), it) for it in distinct.values()]
        results = dict(zip(distinct, call_live(calls, self.secret), strict=True))
        return [results[sharing(*it)] for it in asked]

    def _simulated(self, asked: list[Asked]) -> list[str | EnvironmentFailure]:
        if self.llm is None:
            return [_NO_MODEL] * len(asked)
        return simulate_tools(self.llm, self.recordings, asked)

    def _play_users(self, episodes: list[Episode]) -> None:
        mode = self.settings.user
        off_the_record = []
        for episode in episodes:
            if mode == "none" or episode.task.reference.ends_at_reply:
                episode.ending = "finished"
            elif mode == "simulated" and not episode.as_recorded:
                off_the_record.append(episode)
            else:
                _say_as_recorded(episode)
        if not off_the_record:
            return
        unplayed = [_NO_MODEL] * len(off_the_record)
        said = simulate_users(self.llm, off_the_record) if self.llm else unplayed
        for episode, it in zip(off_the_record, said, strict=True):
            if isinstance(it, EnvironmentFailure):
                episode.failure = it
            elif it in (DONE, ""):
                episode.ending = "finished"
            else:
                episode.hear({"role": "user", "content": it}, "simulated")


def _result(name: str, text: str) -> Message:
    return {"role": "tool", "tool_call_id": name, "content": text}


def _say_as_recorded(episode: Episode) -> None:
    """The user's next recorded words, whatever the agent said."""
    recorded = whole_conversation(episode.task)
    heard = sum(message["role"] == "user" for message in episode.messages)
    left = [position for position, it in enumerate(recorded) if it["role"] == "user"][heard:]
    for message in recorded[left[0] :] if left else ():
        if message["role"] == "assistant":
            return
        episode.hear(message, "replay")
    episode.ending = "finished"


def recorded_agent(episodes: Sequence[Episode]) -> None:
    """Does what production did."""
    for episode in episodes:
        turns = [it for it in episode.task.prompt.continuation if it["role"] == "assistant"]
        if left := turns[episode.played.turns :]:
            episode.added.append(left[0])
        else:
            episode.ending = "finished"
