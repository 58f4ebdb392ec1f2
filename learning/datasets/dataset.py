"""The tasks and warm-start examples of one split, built conversation by conversation."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from learning.datasets.conversations import LabelledConversation
from learning.datasets.coverage import CoverageLedger, Origin, Reason
from learning.datasets.episodes import EpisodeRules
from learning.datasets.labels import Label
from learning.datasets.task_ids import agent_task_id
from learning.datasets.turns import (
    agent_demonstrations,
    merged,
    teacher_demonstrations,
    text_demonstration,
    turn_task,
)
from learning.types import SftExample, Task, digest, is_text

_NO_AUTHORITY = (-1, 0)


@dataclass
class Counts:
    corrections: int = 0
    flags: int = 0
    sources: dict[str, int] = field(default_factory=dict)
    """The corrections and flags together, by their source."""
    turns_left_out: dict[Reason, int] = field(default_factory=dict)
    unscored_teacher_replies: int = 0


@dataclass
class Dataset:
    tasks: list[Task] = field(default_factory=list)
    demonstrations: list[SftExample] = field(default_factory=list)
    """Corrections, and replies that were flagged good."""
    teacher_replies: list[SftExample] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    ledger: CoverageLedger = field(default_factory=CoverageLedger)

    @property
    def episodes(self) -> list[Task]:
        return [task for task in self.tasks if task.episode]


@dataclass(frozen=True)
class TaskRules:
    reserved: Collection[str] = ()
    """The ids of the prompts that a more guarded split holds."""
    with_tools: bool = True
    """Whether conversations with tools give tasks."""
    episodes: EpisodeRules | None = None
    """With none, each turn of a conversation with tools is a task for the next action."""
    only_good_teacher_replies: bool = True


class DatasetBuilder:
    def __init__(self, rules: TaskRules) -> None:
        self._rules = rules
        self._dataset = Dataset()
        self.ledger = self._dataset.ledger
        self._text_tasks = defaultdict[str, list[tuple[tuple[int, int], Task]]](list)
        self._variant_ids: dict[tuple[str, str], str] = {}
        self._sources = Counter[str]()
        self._turns_left_out = Counter[Reason]()

    def add(
        self, source: LabelledConversation, key: int, teacher_turns: Collection[int] = ()
    ) -> None:
        """Add a conversation. `key` names its trace in the ledger."""
        reasons = self._unusable_turns(source)
        usable = [turn for turn in source.prompt_ids if turn not in reasons]
        by_teacher = set(teacher_turns).intersection(usable)
        only_good = self._rules.only_good_teacher_replies
        taught = list(teacher_demonstrations(source, by_teacher, only_good=only_good))
        self._dataset.teacher_replies += taught

        if source.is_agent and not self._rules.with_tools:
            reasons |= dict.fromkeys(usable, Reason.TOOLS_OFF)
            usable = []
        self._turns_left_out.update(reasons.values())
        add_tasks = self._add_agent_tasks if source.is_agent else self._add_text_tasks
        task_ids = add_tasks(source, usable)

        own = {task_id for ids in task_ids.values() for task_id in ids}
        own.update(demonstration.id for demonstration in taught)
        if own:
            self.ledger.traces.append(Origin(key, tuple(sorted(own))))
        else:
            self.ledger.leave_out("traces", next(iter(reasons.values()), Reason.NO_PROMPT), [key])
        self._account_for_labels(source, key, task_ids, reasons)

    def finish(self) -> Dataset:
        """Return the dataset, with the tasks that share a prompt merged."""
        text_tasks = []
        for same_prompt in self._text_tasks.values():
            tasks = [task for _, task in sorted(same_prompt, key=lambda pair: pair[0])]
            text_tasks.append(merged(tasks) if len(tasks) > 1 else tasks[0])
        dataset = self._dataset
        dataset.tasks[:0] = text_tasks
        dataset.demonstrations[:0] = filter(None, map(text_demonstration, text_tasks))
        dataset.counts.sources = dict(self._sources)
        dataset.counts.turns_left_out = dict(self._turns_left_out)
        return dataset

    def _unusable_turns(self, source: LabelledConversation) -> dict[int, Reason]:
        messages = source.conversation.messages
        media = (position for position, message in enumerate(messages) if not is_text(message))
        first_media = next(media, len(messages))
        # An episode would replay the later messages too.
        if first_media < len(messages) and source.is_agent and self._rules.episodes:
            first_media = 0
        reasons = {}
        for turns in source.exchanges:
            for turn in turns:
                # An agent's exchange whose question is guarded is guarded to its end.
                asked = (turn, turns[0]) if source.is_agent else (turn,)
                if turn >= first_media:
                    reasons[turn] = Reason.NOT_TEXT
                elif any(source.prompt_ids[own] in self._rules.reserved for own in asked):
                    reasons[turn] = Reason.RESERVED
        return reasons

    def _add_text_tasks(
        self, source: LabelledConversation, usable: list[int]
    ) -> dict[int, list[str]]:
        task_ids = {}
        for turn in usable:
            task = turn_task(source, turn)
            task = replace(task, id=self._id_for_its_schema(task))
            labels = source.verdicts[turn].labels
            authority = labels[-1].authority if labels else _NO_AUTHORITY
            self._text_tasks[task.id].append((authority, task))
            task_ids[turn] = [task.id]
        return task_ids

    def _id_for_its_schema(self, task: Task) -> str:
        """The same messages with another schema ask another question, and so are another task."""
        schema = task.prompt.settings.json_schema
        if (first := self._text_tasks.get(task.id)) is None:
            return task.id
        if first[0][1].prompt.settings.json_schema == schema:
            return task.id
        variant = (task.id, digest(schema))
        return self._variant_ids.setdefault(variant, agent_task_id(task.id, task.trace_id))

    def _add_agent_tasks(
        self, source: LabelledConversation, usable: list[int]
    ) -> dict[int, list[str]]:
        """Return, for each turn, the ids of the tasks and examples that it is part of."""
        self._dataset.demonstrations += agent_demonstrations(source, set(usable))
        if self._rules.episodes is None:
            tasks = {turn: turn_task(source, turn) for turn in usable}
            self._dataset.tasks += tasks.values()
            return {turn: [task.id] for turn, task in tasks.items()}
        task_ids = {turn: [source.task_id(turn)] for turn in usable}
        for task, turns in self._rules.episodes.tasks(source, set(usable)):
            self._dataset.tasks.append(task)
            for turn in turns:
                # The first episode that holds a turn stands for the later ones.
                if len(task_ids.get(turn, ())) == 1:
                    task_ids[turn].append(task.id)
        return task_ids

    def _account_for_labels(
        self,
        source: LabelledConversation,
        key: int,
        task_ids: dict[int, list[str]],
        reasons: dict[int, Reason],
    ) -> None:
        turns_of = defaultdict[Label, list[int]](list)
        for turn, verdict in source.verdicts.turns.items():
            for label in verdict.labels:
                turns_of[label].append(turn)
        for label in source.verdicts.standing:
            turns = turns_of[label]
            own = tuple(task_id for turn in turns for task_id in task_ids.get(turn, ()))
            if own:
                self.ledger.labels.append(Origin(key, own))
                self._count(label, corrects=any(source.verdicts[turn].correction for turn in turns))
            else:
                self.ledger.leave_out("labels", _why_unused(label, turns, reasons), [key])

    def _count(self, label: Label, *, corrects: bool) -> None:
        self._sources[label.source] += 1
        if corrects and (label.correction or label.corrected_call):
            self._dataset.counts.corrections += 1
        else:
            self._dataset.counts.flags += 1


def _why_unused(label: Label, turns: list[int], reasons: dict[int, Reason]) -> Reason:
    if label.turn is None and not turns:
        # Each of its turns has a label of its own that says the opposite.
        return Reason.OVERRULED
    return next((reasons[turn] for turn in turns if turn in reasons), Reason.NO_SUCH_TURN)
