"""Reads a stored trace as the dataset stage needs it."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from learning.datasets.conversations import LabelledConversation
from learning.datasets.inherited_settings import as_inherited
from learning.datasets.interning import SharedParts
from learning.datasets.labels import Verdicts
from learning.environments.tool_schemas import inferred_tools, tools_for
from learning.types import Conversation, RequestSettings
from learning.types.prompt import NO_SETTINGS
from learning.types.tool_calls import ToolCall, calls_in, uses_tools
from webapp.datasets.leakage import redone_rules, rules_for
from webapp.deployments.models import Candidate
from webapp.environments.observed_tools import MOST_EPISODE_TRACES, agent_traces
from webapp.projects.models import Project
from webapp.traces.models import Split, Trace


class TraceReader:
    def __init__(self, project: Project, candidate: Candidate | None = None) -> None:
        """With a `candidate`, prompts are as it is served them, with its prompt and decoding."""
        self._project = project
        self._served_rules = (
            [candidate.system_prompt] if candidate and candidate.system_prompt else None
        )
        self._decoding = candidate.decoding if candidate else {}
        self._redone = redone_rules(project)
        self._shared = SharedParts()
        self._families: dict[str, str] = {}

    def read(
        self, trace: Trace, verdicts: Verdicts, proposed_wrong_turn: int | None = None
    ) -> LabelledConversation:
        is_agent = self.is_agent(trace)
        tools = tools_for(trace.conversation, self._inferred[0]) if is_agent else []
        authors = dict.fromkeys(trace.conversation.turns, trace.model)
        authors |= {call.turn: call.candidate for call in trace.calls.all() if call.candidate}
        return LabelledConversation(
            trace_id=trace.external_id,
            conversation=Conversation(
                self._shared.messages(trace.messages), self._shared.tools(tools)
            ),
            verdicts=verdicts,
            group=trace.group,
            is_agent=is_agent,
            settings=self._settings(trace, authors),
            authors=authors,
            redone_rules=rules_for(trace.tags, self._redone),
            served_rules=self._served_rules,
            proposed_wrong_turn=proposed_wrong_turn,
        )

    def is_agent(self, trace: Trace) -> bool:
        """A conversation that called nothing still had the tools of its system prompt."""
        if uses_tools(trace.conversation):
            return True
        families = self._inferred[1]
        return bool(families) and self._family(trace) in families

    def _family(self, trace: Trace) -> str:
        if trace.prompt_version not in self._families:
            self._families[trace.prompt_version] = trace.conversation.prompt_family
        return self._families[trace.prompt_version]

    @cached_property
    def _inferred(self) -> tuple[list[dict[str, Any]], set[str]]:
        """The tools of conversations that came with no definitions, and their system prompts."""
        training = self._project.traces.filter(split=Split.TRAIN)
        calls: list[ToolCall] = []
        families = set()
        for trace in agent_traces(training, MOST_EPISODE_TRACES):
            if not trace.tools:
                calls += calls_in(trace.messages)
                if trace.conversation.rules:
                    families.add(self._family(trace))
        return inferred_tools(calls), families

    def _settings(self, trace: Trace, turns: Collection[int]) -> dict[int, RequestSettings]:
        by_turn = trace.settings_by_turn()
        requested = {max(turns), *(call.turn for call in trace.calls.all())}
        for turn in by_turn.keys() - requested:
            by_turn[turn] = as_inherited(by_turn[turn], trace.messages[turn])
        if self._decoding:
            asked = {turn: by_turn.get(turn, NO_SETTINGS).as_request() for turn in turns}
            by_turn = {
                turn: RequestSettings.of(own | self._decoding) for turn, own in asked.items()
            }
        distinct = {id(settings): settings for settings in by_turn.values()}
        shared = {key: self._shared.settings(settings) for key, settings in distinct.items()}
        return {turn: shared[id(settings)] for turn, settings in by_turn.items()}
