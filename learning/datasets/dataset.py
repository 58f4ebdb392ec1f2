"""The tasks and SFT examples of one split, built conversation by conversation."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from learning.datasets.conversations import LabelledConversation
from learning.datasets.coverage import CoverageLedger, Origin, Reason
from learning.datasets.episodes import EpisodeRules
from learning.datasets.labels import Label
from learning.datasets.task_ids import agent_task_id
from learning.datasets.turns import (
    agent_demonstrations,
    merge_tasks,
    teacher_demonstrations,
    text_demonstration,
    turn_task,
)
from learning.types import SftExample, Task, digest, is_text

# This is less than any label's authority.
_NO_AUTHORITY = (-1, 0)


@dataclass
class Counts:
    """How many labels went into a dataset, and how many turns were left out."""

    corrections: int = 0
    flags: int = 0
    sources: dict[str, int] = field(default_factory=dict)
    """The corrections and flags together, by their source."""
    turns_left_out: dict[Reason, int] = field(default_factory=dict)
    unscored_teacher_replies: int = 0


@dataclass
class Dataset:
    """The tasks and SFT examples of one split, with an account of where they came from."""

    tasks: list[Task] = field(default_factory=list)
    demonstrations: list[SftExample] = field(default_factory=list)
    """The SFT examples from labels: corrections, and replies that were flagged good."""
    teacher_replies: list[SftExample] = field(default_factory=list)
    """The SFT examples for distillation."""
    counts: Counts = field(default_factory=Counts)
    ledger: CoverageLedger = field(default_factory=CoverageLedger)

    @property
    def episodes(self) -> list[Task]:
        return [task for task in self.tasks if task.episode]


@dataclass(frozen=True)
class TaskRules:
    """Which turns become tasks, and of what kind."""

    reserved: Collection[str] = ()
    """The ids of the prompts that are kept for an evaluation split, and so give no task here."""
    with_tools: bool = True
    """Whether conversations with tools give tasks."""
    episodes: EpisodeRules | None = None
    """With none, each turn of a conversation with tools is a task for the next action."""
    only_good_teacher_replies: bool = True


class _RankedTask(NamedTuple):
    """A task, with the authority of the strongest label behind its reference."""

    authority: tuple[int, int]
    task: Task


class DatasetBuilder:
    """Builds a dataset. Call `add` for each conversation, and then `finish`."""

    def __init__(self, rules: TaskRules) -> None:
        self._rules = rules
        self._dataset = Dataset()
        self.ledger = self._dataset.ledger
        # Tasks without tools wait here by their id, until those that share one are merged.
        self._text_tasks = defaultdict[str, list[_RankedTask]](list)
        self._ids_by_prompt_and_schema: dict[tuple[str, str], str] = {}
        self._label_sources = Counter[str]()
        self._turns_left_out = Counter[Reason]()

    def add(
        self,
        labelled: LabelledConversation,
        trace_pk: int,
        teacher_turns: Collection[int] = (),
    ) -> None:
        """Add a conversation. `trace_pk` names its trace in the ledger."""
        reasons = self._unusable_turns(labelled)
        usable_turns = [turn for turn in labelled.prompt_ids if turn not in reasons]

        teacher_examples = teacher_demonstrations(
            labelled,
            set(teacher_turns).intersection(usable_turns),
            only_good=self._rules.only_good_teacher_replies,
        )
        self._dataset.teacher_replies += teacher_examples

        if labelled.is_agent and not self._rules.with_tools:
            reasons |= dict.fromkeys(usable_turns, Reason.TOOLS_OFF)
            usable_turns = []
        self._turns_left_out.update(reasons.values())

        if labelled.is_agent:
            ids_by_turn = self._add_agent_tasks(labelled, usable_turns)
        else:
            ids_by_turn = self._add_text_tasks(labelled, usable_turns)

        all_ids = {example.id for example in teacher_examples}
        for task_ids in ids_by_turn.values():
            all_ids.update(task_ids)
        self._account_for_trace(trace_pk, all_ids, reasons)
        self._account_for_labels(labelled, trace_pk, ids_by_turn, reasons)

    def finish(self) -> Dataset:
        """Return the dataset, with the tasks that share a prompt merged."""
        text_tasks = []
        text_examples = []
        for ranked_tasks in self._text_tasks.values():
            by_authority = sorted(ranked_tasks, key=lambda ranked: ranked.authority)
            tasks = [ranked.task for ranked in by_authority]
            task = merge_tasks(tasks) if len(tasks) > 1 else tasks[0]
            text_tasks.append(task)
            example = text_demonstration(task)
            if example is not None:
                text_examples.append(example)

        dataset = self._dataset
        dataset.tasks = text_tasks + dataset.tasks
        dataset.demonstrations = text_examples + dataset.demonstrations
        dataset.counts.sources = dict(self._label_sources)
        dataset.counts.turns_left_out = dict(self._turns_left_out)
        return dataset

    def _unusable_turns(self, labelled: LabelledConversation) -> dict[int, Reason]:
        """Return the turns that can give no task or example, each with its reason."""
        first_non_text = self._first_position_with_media(labelled)
        reasons = {}
        for exchange in labelled.exchanges:
            # An agent's exchange whose question is reserved is reserved to its end.
            is_all_reserved = labelled.is_agent and self._is_reserved(labelled, exchange[0])
            for turn in exchange:
                if first_non_text is not None and turn >= first_non_text:
                    reasons[turn] = Reason.NOT_TEXT
                elif is_all_reserved or self._is_reserved(labelled, turn):
                    reasons[turn] = Reason.RESERVED
        return reasons

    def _first_position_with_media(self, labelled: LabelledConversation) -> int | None:
        """Return the position from which a task would hold an image, a sound or a file."""
        for position, message in enumerate(labelled.conversation.messages):
            if is_text(message):
                continue
            # An episode from any earlier turn would replay this message too.
            if labelled.is_agent and self._rules.episodes:
                return 0
            return position
        return None

    def _is_reserved(self, labelled: LabelledConversation, turn: int) -> bool:
        return labelled.prompt_ids[turn] in self._rules.reserved

    def _add_text_tasks(
        self,
        labelled: LabelledConversation,
        turns: list[int],
    ) -> dict[int, list[str]]:
        """Add a task for each turn, and return its id by the turn."""
        ids_by_turn = {}
        for turn in turns:
            task = turn_task(labelled, turn)
            task = replace(task, id=self._id_for_schema(task))
            labels = labelled.verdicts[turn].labels
            authority = labels[-1].authority if labels else _NO_AUTHORITY
            self._text_tasks[task.id].append(_RankedTask(authority, task))
            ids_by_turn[turn] = [task.id]
        return ids_by_turn

    def _id_for_schema(self, task: Task) -> str:
        """Return the task's id, or another if an earlier task has that id and another schema.

        The same messages with another schema ask another question, and so are another task.
        """
        same_prompt = self._text_tasks.get(task.id)
        if same_prompt is None:
            return task.id
        first_task = same_prompt[0].task
        schema = task.prompt.settings.json_schema
        if schema == first_task.prompt.settings.json_schema:
            return task.id

        new_id = agent_task_id(task.id, task.trace_id)
        return self._ids_by_prompt_and_schema.setdefault((task.id, digest(schema)), new_id)

    def _add_agent_tasks(
        self,
        labelled: LabelledConversation,
        turns: list[int],
    ) -> dict[int, list[str]]:
        """Add tasks and examples, and return the ids of those that each turn is part of."""
        usable_turns = set(turns)
        self._dataset.demonstrations += agent_demonstrations(labelled, usable_turns)

        ids_by_turn = {}
        if self._rules.episodes is None:
            for turn in turns:
                task = turn_task(labelled, turn)
                self._dataset.tasks.append(task)
                ids_by_turn[turn] = [task.id]
            return ids_by_turn

        ids_by_turn = {turn: [labelled.task_id(turn)] for turn in turns}
        # The first episode that holds a turn stands for the later ones.
        turns_without_episode = set(turns)
        for episode, episode_turns in self._rules.episodes.tasks(labelled, usable_turns):
            self._dataset.tasks.append(episode)
            for turn in turns_without_episode.intersection(episode_turns):
                ids_by_turn[turn].append(episode.id)
                turns_without_episode.remove(turn)
        return ids_by_turn

    def _account_for_trace(
        self,
        trace_pk: int,
        task_ids: set[str],
        reasons: dict[int, Reason],
    ) -> None:
        if task_ids:
            origin = Origin(trace_pk, tuple(sorted(task_ids)))
            self.ledger.traces.append(origin)
        else:
            first_reason = next(iter(reasons.values()), Reason.NO_PROMPT)
            self.ledger.leave_out("traces", first_reason, [trace_pk])

    def _account_for_labels(
        self,
        labelled: LabelledConversation,
        trace_pk: int,
        ids_by_turn: dict[int, list[str]],
        reasons: dict[int, Reason],
    ) -> None:
        verdicts = labelled.verdicts
        turns_by_label = defaultdict[Label, list[int]](list)
        for turn, verdict in verdicts.turns.items():
            for label in verdict.labels:
                turns_by_label[label].append(turn)

        for label in verdicts.standing:
            turns = turns_by_label[label]
            task_ids: list[str] = []
            for turn in turns:
                task_ids += ids_by_turn.get(turn, [])

            if task_ids:
                self.ledger.labels.append(Origin(trace_pk, tuple(task_ids)))
                is_corrected = any(verdicts[turn].correction for turn in turns)
                self._count_label(label, turn_is_corrected=is_corrected)
            else:
                self.ledger.leave_out("labels", _why_unused(label, turns, reasons), [trace_pk])

    def _count_label(self, label: Label, *, turn_is_corrected: bool) -> None:
        self._label_sources[label.source] += 1
        if turn_is_corrected and (label.correction or label.corrected_call):
            self._dataset.counts.corrections += 1
        else:
            self._dataset.counts.flags += 1


def _why_unused(label: Label, turns: list[int], reasons: dict[int, Reason]) -> Reason:
    if label.turn is None and not turns:
        # Each of its turns has a label of its own that says the opposite.
        return Reason.OVERRULED
    for turn in turns:
        if turn in reasons:
            return reasons[turn]
    return Reason.NO_SUCH_TURN
