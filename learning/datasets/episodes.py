"""Turns a conversation with tools into episodes, with what its labels say of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from learning.datasets.conversations import LabelledConversation
from learning.environments.settings import EpisodeSettings
from learning.types import Reference, Reply, Task
from learning.types.tool_calls import ToolCall


@dataclass(frozen=True)
class EpisodeRules:
    """Where episodes start and end, and what a right one does.

    A write is a call to any tool that is not in `read_only_tools`.
    """

    settings: EpisodeSettings
    read_only_tools: Collection[str] = ()
    branches: bool = False
    """Whether episodes may also start in the middle, as they do in training."""

    def tasks(
        self,
        labelled: LabelledConversation,
        usable_turns: Collection[int],
    ) -> Iterator[tuple[Task, list[int]]]:
        """Yield each episode, with the recorded turns that it covers."""
        for turns in self._full_episodes(labelled):
            for start in self._starts(labelled, turns, usable_turns):
                episode_turns = turns[turns.index(start) :]
                yield self._task(labelled, episode_turns), episode_turns

    def task_at(self, labelled: LabelledConversation, turn: int) -> Task:
        """Return the episode that starts at this turn."""
        turns = next(turns for turns in self._full_episodes(labelled) if turn in turns)
        start = turns.index(turn)
        return self._task(labelled, turns[start:])

    def _full_episodes(self, labelled: LabelledConversation) -> list[list[int]]:
        """Return the turns of each episode that does not start in the middle.

        With nobody to play the user, an episode ends before the next user message.
        """
        if self.settings.user == "none":
            return labelled.exchanges
        all_turns = list(chain.from_iterable(labelled.exchanges))
        return [all_turns] if all_turns else []

    def _starts(
        self,
        labelled: LabelledConversation,
        turns: list[int],
        usable_turns: Collection[int],
    ) -> list[int]:
        """Return the first usable turn and, with branches, the first bad one or else all."""
        usable = [turn for turn in turns if turn in usable_turns]
        if not self.branches:
            return usable[:1]
        if self.settings.branch == "all":
            return usable
        first_bad = next((turn for turn in turns if labelled.verdicts[turn].bad), None)
        return [turn for turn in usable if turn in (usable[0], first_bad)]

    def _task(self, labelled: LabelledConversation, turns: list[int]) -> Task:
        first_turn = turns[0]
        return Task(
            labelled.task_id(first_turn),
            labelled.prompt(first_turn),
            self._reference(labelled, turns),
            trace_id=labelled.trace_id,
            group=labelled.group,
            episode=True,
            last_turn=labelled.position(turns[-1]),
        )

    def _is_write(self, call: ToolCall) -> bool:
        return call.name not in self.read_only_tools

    def _writes(self, labelled: LabelledConversation, turns: list[int]) -> tuple[str, ...]:
        """Return the keys of the writes that were recorded at these turns."""
        keys = []
        for turn in turns:
            for call in labelled.reply(turn).calls:
                if self._is_write(call):
                    keys.append(call.key)
        return tuple(keys)

    def _reference(self, labelled: LabelledConversation, turns: list[int]) -> Reference:
        """Return what the labels say that a right episode does and avoids."""
        verdicts = labelled.verdicts
        bad_turns = [turn for turn in turns if verdicts[turn].bad]
        notes: list[str] = []
        for turn in turns:
            notes += verdicts[turn].notes
        reference = Reference(
            bad_replies=tuple(labelled.reply(turn) for turn in bad_turns),
            notes=tuple(dict.fromkeys(notes)),
            failed=any(verdicts[turn].suspect for turn in turns),
            unwanted_calls=self._writes(labelled, bad_turns),
        )

        last_turn = turns[-1]
        ends_well = verdicts[last_turn].good
        if ends_well:
            last_reply = labelled.reply(last_turn)
            reference = replace(
                reference,
                reply=None if last_reply.calls else last_reply,
                model=labelled.authors.get(last_turn, ""),
            )

        has_no_known_fault = ends_well and not bad_turns and not verdicts.failed
        if has_no_known_fault or all(verdicts[turn].good for turn in turns):
            writes = self._writes(labelled, turns)
            return replace(reference, wanted_calls=writes, no_other_writes=True)
        if bad_turns:
            return self._with_correction(reference, labelled, turns, first_bad=bad_turns[0])
        return reference

    def _with_correction(
        self,
        reference: Reference,
        labelled: LabelledConversation,
        turns: list[int],
        first_bad: int,
    ) -> Reference:
        """Add to a reference what follows from the first bad turn and its correction.

        A reviewer flags the first wrong turn, so a right episode makes the writes before it.
        """
        earlier_turns = [turn for turn in turns if turn < first_bad]
        wanted_writes = self._writes(labelled, earlier_turns)
        starts_at_bad_turn = not earlier_turns

        last_verdict = labelled.verdicts[turns[-1]]
        if last_verdict.correction and last_verdict.correction.content:
            last_reply = Reply(last_verdict.correction.content)
            reference = replace(reference, reply=last_reply, corrected=True)

        bad_verdict = labelled.verdicts[first_bad]
        correction = bad_verdict.correction or Reply()
        corrected_call = bad_verdict.corrected_call
        # Another way to read the same facts is as good, unless the episode starts at that call.
        if corrected_call and (starts_at_bad_turn or self._is_write(corrected_call)):
            due_calls = tuple(
                call.key
                for call in correction.calls
                if call == corrected_call or self._is_write(call)
            )
            return replace(
                reference,
                wanted_calls=wanted_writes + due_calls,
                no_new_writes=self._is_write(corrected_call),
                corrected=True,
            )

        if correction.content and (starts_at_bad_turn or self.settings.user == "none"):
            reference = replace(
                reference,
                reply=Reply(correction.content),
                corrected=True,
                ends_at_first_reply=True,
            )
        elif last_verdict.good and not reference.unwanted_calls and not labelled.verdicts.failed:
            # The agent recovered, and had no wrong write to undo.
            wanted_writes = self._writes(labelled, turns)

        if reference.has_right_answer:
            return replace(reference, wanted_calls=wanted_writes)
        return reference
