"""Turns conversations with tools into episodes, with what their labels say."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any

from learning.environment.schemas import as_offered, inferred_tools, tools_for
from learning.rewards.reference import word_overlap
from learning.types import (
    Conversation,
    Demonstration,
    Message,
    Task,
    is_text,
    text_of,
    under_rules,
)
from learning.types.tool_calls import Call, call_id, calls_in, uses_tools
from webapp.environments.models import read_only_tools, settings_of
from webapp.environments.said import Said
from webapp.environments.seen import agent_traces
from webapp.projects.models import Project
from webapp.traces.labelled_tasks import (
    TaskSet,
    episode_id,
    tasks_of,
)
from webapp.traces.models import Label, Split, Trace

# Fewer than of text traces, since each episode holds its whole conversation.
MOST_UNLABELLED = 2000


def all_tasks(
    project: Project,
    split: Split,
    sources: Collection[str],
    *,
    branches: bool = False,
    until: datetime | None = None,
) -> TaskSet:
    """Text turns and episodes. Without `branches`, none starts in the middle."""
    maker = EpisodeMaker(project, split, branches)
    return tasks_of(project, split, sources, maker if maker.settings.enabled else None, until)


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
        found, said = TaskSet(), Said(labels)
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
        return self._task(trace, bare, turns[turns.index(turn) :], Said(labels))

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

    def _task(self, trace: Trace, bare: Task, turns: list[int], said: Said) -> Task:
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
        if all(map(said.is_good, turns)) or (said.is_good(last) and not (bad or said.is_bad(None))):
            writes = self._writes([messages[turn] for turn in turns])
            return replace(task, wanted_calls=writes, no_other_writes=True)
        return self._corrected(task, messages, turns, said)

    def _corrected(self, task: Task, messages: list[Message], turns: list[int], said: Said) -> Task:
        """A reviewer flags the first wrong turn, so a right episode makes the writes before it."""
        if (first := next(filter(said.is_bad, turns), None)) is None:
            return task
        earlier = self._writes([messages[turn] for turn in turns if turn < first])
        if text := said.correction(turns[-1]):
            task = replace(task, reference=text, corrected=True)
        call, starts_here = said.corrected_call(first), first == turns[0]
        # Another way to the same facts is as good, unless the episode starts at that very call.
        if call and (starts_here or call.name not in self._read_only):
            mended = _with_call(messages[first], call)
            due = [it.key for it in mended if it == call or it.name not in self._read_only]
            return replace(
                task,
                wanted_calls=(*earlier, *due),
                no_new_writes=call.name not in self._read_only,
                corrected=True,
            )
        if (text := said.correction(first)) and (starts_here or self.settings.user == "none"):
            task = replace(task, reference=text, corrected=True, ends_at_reply=True)
        elif said.is_good(turns[-1]) and not (task.unwanted_calls or said.is_bad(None)):
            # It recovered, and had no wrong write to undo.
            earlier = self._writes([messages[turn] for turn in turns])
        return replace(task, wanted_calls=earlier) if task.has_reference else task

    def _lessons(self, trace: Trace, bare: dict[int, Task], said: Said) -> Iterator[Demonstration]:
        """Up to the first bad turn. A later correction would teach a reply with no grounds."""
        for turn in trace.conversation.turns:
            reply: Message | None = trace.messages[turn] if said.is_good(turn) else None
            if call := said.corrected_call(turn):
                calls = enumerate(_with_call(trace.messages[turn], call))
                written = [it.written(call_id(turn, number)) for number, it in calls]
                reply = {"role": "assistant", "tool_calls": written}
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


def _with_call(turn: Message, corrected: Call) -> list[Call]:
    """It stands for the turn's closest call of the same tool, or else for all of its calls."""
    calls = calls_in([turn])
    if not (same := [it for it in calls if it.name == corrected.name]):
        return [corrected]
    others = [it for it in same if it != corrected] or same
    wrong = max(others, key=lambda it: word_overlap(it.key, corrected.key))
    return [corrected if it is wrong else it for it in calls if it is wrong or it != corrected]


def _as_text(message: Message) -> str:
    calls = (f"assistant calls {call.key}" for call in calls_in([message]))
    return "\n".join([text_of(message), *calls]).strip()
