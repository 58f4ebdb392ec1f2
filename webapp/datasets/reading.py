"""Reads a stored trace as the dataset stage needs it."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

from learning.datasets.conversations import LabelledConversation
from learning.datasets.inherited_settings import as_inherited
from learning.datasets.interning import Interner
from learning.datasets.labels import Verdicts
from learning.environments.tool_schemas import inferred_tools, tools_for
from learning.types import Conversation, RequestSettings
from learning.types.prompt import NO_SETTINGS
from learning.types.tool_calls import ToolCall, calls_in, uses_tools
from webapp.datasets.leakage import redone_rules_by_tag, redone_rules_of
from webapp.deployments.models import Candidate
from webapp.environments.observed_tools import MAX_EPISODE_TRACES, traces_with_tools
from webapp.projects.models import Project
from webapp.traces.models import Split, Trace


class _InferredTools(NamedTuple):
    """What is known of the conversations that called tools and came with no definitions."""

    definitions: list[dict[str, Any]]
    prompt_families: set[str]


class TraceReader:
    """Reads one project's traces, and holds only once what they have in common."""

    def __init__(self, project: Project, candidate: Candidate | None = None) -> None:
        """Give prompts the system prompt and decoding of `candidate`, if there is one."""
        self._project = project
        self._served_prompt = candidate.prompt if candidate and candidate.system_prompt else None
        self._decoding = candidate.decoding if candidate else {}
        self._redone_rules_by_tag = redone_rules_by_tag(project)
        self._interner = Interner()
        self._families_by_version: dict[str, str] = {}

    def read(
        self,
        trace: Trace,
        verdicts: Verdicts,
        proposed_wrong_turn: int | None = None,
    ) -> LabelledConversation:
        """Return a trace with all that tasks are made from. Prefetch its `calls`."""
        is_agent = self.is_agent(trace)
        tools = []
        if is_agent:
            tools = tools_for(trace.conversation, self._inferred_tools.definitions)
        conversation = Conversation(
            self._interner.messages(trace.messages),
            self._interner.tools(tools),
        )

        authors = dict.fromkeys(trace.conversation.turns, trace.model)
        for call in trace.calls.all():
            if call.candidate:
                authors[call.turn] = call.candidate

        return LabelledConversation(
            trace_id=trace.external_id,
            conversation=conversation,
            verdicts=verdicts,
            group=trace.group,
            is_agent=is_agent,
            settings=self._settings_by_turn(trace, turns=authors.keys()),
            authors=authors,
            redone_rules=redone_rules_of(trace.tags, self._redone_rules_by_tag),
            served_prompt=self._served_prompt,
            proposed_wrong_turn=proposed_wrong_turn,
        )

    def is_agent(self, trace: Trace) -> bool:
        """Say whether a conversation had tools.

        One that called nothing still had the tools that others with its system prompt called.
        """
        if uses_tools(trace.conversation):
            return True
        families = self._inferred_tools.prompt_families
        return bool(families) and self._prompt_family(trace) in families

    def _prompt_family(self, trace: Trace) -> str:
        version = trace.prompt_version
        if version not in self._families_by_version:
            self._families_by_version[version] = trace.conversation.prompt_family
        return self._families_by_version[version]

    @cached_property
    def _inferred_tools(self) -> _InferredTools:
        training_traces = self._project.traces.filter(split=Split.TRAIN)
        calls: list[ToolCall] = []
        families = set()
        for trace in traces_with_tools(training_traces, MAX_EPISODE_TRACES):
            if trace.tools:
                continue
            calls += calls_in(trace.messages)
            if trace.conversation.system_prompts:
                families.add(self._prompt_family(trace))
        return _InferredTools(inferred_tools(calls), families)

    def _settings_by_turn(self, trace: Trace, turns: Collection[int]) -> dict[int, RequestSettings]:
        by_turn = trace.settings_by_turn()

        # Any other turn is known only from the history in a later request.
        turns_with_request = {call.turn for call in trace.calls.all()}
        turns_with_request.add(max(turns))
        for turn in by_turn.keys() - turns_with_request:
            by_turn[turn] = as_inherited(by_turn[turn], trace.messages[turn])

        if self._decoding:
            by_turn = {turn: self._with_decoding(by_turn.get(turn, NO_SETTINGS)) for turn in turns}

        # Most turns share one object, which is interned only once.
        distinct = {id(settings): settings for settings in by_turn.values()}
        interned = {key: self._interner.settings(settings) for key, settings in distinct.items()}
        return {turn: interned[id(settings)] for turn, settings in by_turn.items()}

    def _with_decoding(self, settings: RequestSettings) -> RequestSettings:
        return RequestSettings.of(settings.as_request() | self._decoding)
