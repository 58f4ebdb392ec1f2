"""Turns conversations with tools into episodes, with what their labels say."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from learning.conversation import (
    Conversation,
    Demonstration,
    Message,
    Task,
    is_text,
    text_of,
    under_rules,
)
from learning.environment.schemas import as_offered, inferred_tools, tools_for
from learning.tool_calls import Call, call_id, calls_in, uses_tools
from webapp.environments.models import read_only_tools, settings_of
from webapp.environments.seen import agent_traces
from webapp.projects.models import Project
from webapp.traces.labelled_tasks import (
    TaskSet,
    by_standing,
    corrected_call_in,
    correction_in,
    episode_id,
    tasks_of,
)
from webapp.traces.models import Label, Split, Trace, Verdict

# Fewer than of text traces, since each episode holds its whole conversation.
MOST_UNLABELLED = 2000


def all_tasks(
    project: Project, split: Split, sources: Collection[str], *, branches: bool = False
) -> TaskSet:
    """Text turns and episodes. Without `branches`, none starts in the middle."""
    maker = EpisodeMaker(project, split, branches)
    return tasks_of(project, split, sources, maker if maker.settings.enabled else None)


class EpisodeMaker:
    def __init__(self, project: Project, split: str, branches: bool) -> None:
        self._project, self._split, self._branches = project, split, branches
        self.settings = settings_of(project)
        self._read_only = read_only_tools(project)

    @cached_property
    def _inferred(self) -> tuple[list[dict[str, Any]], set[str]]:
        """From conversations that came with no definitions: their tools, and their prompts."""
        training = self._project.traces.filter(split=Split.TRAIN)
        calls, families = list[Call](), set[str]()
        for trace in (it for it in agent_traces(training, MOST_UNLABELLED) if not it.tools):
            calls += calls_in(trace.messages)
            if trace.conversation.rules:
                families.add(trace.conversation.policy_family)
        return inferred_tools(calls), families

    @cached_property
    def _too_old(self) -> int:
        keys = self._project.traces.filter(split=self._split).order_by("-pk")
        return keys.values_list("pk", flat=True)[MOST_UNLABELLED:].first() or 0

    def takes(self, trace: Trace) -> bool:
        """An agent's conversation is an episode even where it happened to call nothing."""
        whole, (_, families) = trace.conversation, self._inferred
        agent = uses_tools(whole) or (bool(families) and whole.policy_family in families)
        return agent and all(map(is_text, trace.messages))

    def of(self, trace: Trace, bare: dict[int, Task], labels: list[Label]) -> TaskSet:
        found, said = TaskSet(), _Said(labels)
        if not labels and trace.pk <= self._too_old:
            return found
        # An exchange whose question is guarded is guarded to its end.
        free = (turns for turns in _exchanges(trace) if turns[0] in bare)
        bare = {turn: bare[turn] for turns in free for turn in turns if turn in bare}
        for turns in self._stretches(trace):
            flagged = next((turn for turn in turns if said.is_bad(turn)), None)
            first = next((turn for turn in turns if turn in bare), None)
            starts = {first, flagged} if self._branches else {first}
            for position, turn in enumerate(turns):
                every = self._branches and self.settings.branch == "all"
                if turn in bare and (turn in starts or every):
                    found.tasks.append(self._task(trace, bare[turn], turns[position:], said))
        found.demonstrations = [*self._lessons(trace, bare, said)]
        return found

    def task_at(self, trace: Trace, bare: Task, turn: int, labels: list[Label]) -> Task:
        turns = next(it for it in self._stretches(trace) if turn in it)
        return self._task(trace, bare, turns[turns.index(turn) :], _Said(labels))

    def _stretches(self, trace: Trace) -> list[list[int]]:
        """The turns that one episode covers: with nobody to play the user, up to a reply."""
        if self.settings.user == "none":
            return _exchanges(trace)
        return [turns] if (turns := [it for own in _exchanges(trace) for it in own]) else []

    def _prompt(self, trace: Trace, bare: Task, turn: int) -> Conversation:
        messages = trace.messages[:turn]
        # Its labels have been redone under a newer system prompt.
        if bare.prompt.rules != Conversation(messages).rules:
            messages = under_rules(bare.prompt.rules, messages)
        return Conversation(
            messages, trace.tools or tools_for(trace.conversation, self._inferred[0])
        )

    def _writes(self, messages: list[Message]) -> tuple[str, ...]:
        return tuple(it.key for it in calls_in(messages) if it.name not in self._read_only)

    def _task(self, trace: Trace, bare: Task, turns: list[int], said: "_Said") -> Task:
        start, last, messages = turns[0], turns[-1], trace.messages
        replied, bad = not messages[last].get("tool_calls"), [*filter(said.is_bad, turns)]
        author = next((it.candidate for it in trace.calls.all() if it.turn == last), "")
        task = Task(
            episode_id(bare),
            self._prompt(trace, bare, start),
            output=text_of(messages[last]).strip() if replied else "",
            bad_outputs=tuple(_as_text(messages[turn]) for turn in bad),
            notes=said.notes_on(turns),
            trace_id=trace.external_id,
            recorded=tuple(messages[start:]),
            unwanted_calls=self._writes([messages[turn] for turn in bad]),
        )
        if said.is_good(last):
            reference = task.output if replied else None
            task = replace(task, reference=reference, reference_model=author or trace.model)
        if all(map(said.is_good, turns)):
            writes = self._writes([messages[turn] for turn in turns])
            return replace(task, wanted_calls=writes, no_other_writes=True)
        return self._corrected(task, turns, said)

    def _corrected(self, task: Task, turns: list[int], said: "_Said") -> Task:
        if text := said.correction(turns[-1]):
            task = replace(task, reference=text, corrected=True)
        first = next((turn for turn in turns if said.is_bad(turn)), turns[0])
        label = said.by_turn.get(first)
        # Another way to the same facts is as good, unless the episode starts at that very call.
        if (call := label and corrected_call_in(label)) and (
            first == turns[0] or call.name not in self._read_only
        ):
            return replace(task, wanted_calls=(call.key,), corrected=True)
        if (text := said.correction(first)) and self.settings.user == "none":
            return replace(task, reference=text, corrected=True)
        return task

    def _lessons(
        self, trace: Trace, bare: dict[int, Task], said: "_Said"
    ) -> Iterator[Demonstration]:
        """Up to the first bad turn. A later correction would teach a reply with no grounds."""
        for turn in trace.conversation.turns:
            reply: Message | None = trace.messages[turn] if said.is_good(turn) else None
            label = said.by_turn.get(turn)
            if call := label and corrected_call_in(label):
                reply = {"role": "assistant", "tool_calls": [call.written(call_id(turn))]}
            elif text := said.correction(turn):
                reply = {"role": "assistant", "content": text}
            if reply and turn in bare:
                prompt = self._prompt(trace, bare[turn], turn)
                shown = Conversation([*prompt.messages, reply], as_offered(prompt.tools))
                yield Demonstration(episode_id(bare[turn]), shown, trace.external_id)
            if said.is_bad(turn):
                return


def _exchanges(trace: Trace) -> list[list[int]]:
    """The assistant's turns between one user message and the next."""
    exchanges: list[list[int]] = [[]]
    for position, message in enumerate(trace.messages):
        if message["role"] == "assistant" and position:
            exchanges[-1].append(position)
        elif message["role"] == "user":
            exchanges.append([])
    return [turns for turns in exchanges if turns]


class _Said:
    """A good conversation is good in each turn. A bad one does not say which turn was wrong."""

    def __init__(self, labels: list[Label]) -> None:
        self._labels, latest = labels, {label.turn: label for label in labels}
        # A less trusted source's word on a turn does not overrule one on the whole.
        least = by_standing(latest[None])[0] if None in latest else -math.inf
        self.by_turn = {turn: it for turn, it in latest.items() if by_standing(it)[0] >= least}

    def is_good(self, turn: int) -> bool:
        label = self.by_turn.get(turn) or self.by_turn.get(None)
        return label is not None and label.verdict == Verdict.GOOD and not self._is_corrected(label)

    def is_bad(self, turn: int) -> bool:
        return turn in self.by_turn and not self.is_good(turn)

    def correction(self, turn: int) -> str:
        return correction_in(self.by_turn[turn]) if turn in self.by_turn else ""

    def notes_on(self, turns: list[int]) -> tuple[str, ...]:
        return tuple(it.note for it in self._labels if it.note and it.turn in (None, *turns))

    @staticmethod
    def _is_corrected(label: Label) -> bool:
        return bool(correction_in(label) or corrected_call_in(label))


def _as_text(message: Message) -> str:
    calls = (f"assistant calls {call.key}" for call in calls_in([message]))
    return "\n".join([text_of(message), *calls]).strip()
