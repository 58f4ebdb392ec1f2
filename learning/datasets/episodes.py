"""Turns a conversation with tools into episodes, with what its labels say of them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from learning.datasets.conversations import LabelledConversation
from learning.environments.settings import EpisodeSettings
from learning.types import Reference, Reply, Task


@dataclass(frozen=True)
class EpisodeRules:
    settings: EpisodeSettings
    read_only_tools: Collection[str] = ()
    branches: bool = False
    """Whether episodes may also start in the middle, as they do in training."""

    def tasks(
        self, source: LabelledConversation, usable: Collection[int]
    ) -> Iterator[tuple[Task, list[int]]]:
        """Yield each episode, with the recorded turns that it covers."""
        from_every_turn = self.branches and self.settings.branch == "all"
        for turns in self._stretches(source):
            starts = {next((turn for turn in turns if turn in usable), None)}
            if self.branches:
                starts.add(next((turn for turn in turns if source.verdicts[turn].bad), None))
            for position, turn in enumerate(turns):
                if turn in usable and (turn in starts or from_every_turn):
                    yield self._task(source, turns[position:]), turns[position:]

    def task_at(self, source: LabelledConversation, turn: int) -> Task:
        turns = next(turns for turns in self._stretches(source) if turn in turns)
        return self._task(source, turns[turns.index(turn) :])

    def _stretches(self, source: LabelledConversation) -> list[list[int]]:
        """Return the turns that one episode covers: with nobody to play the user, up to a reply."""
        if self.settings.user == "none":
            return source.exchanges
        every_turn = [turn for turns in source.exchanges for turn in turns]
        return [every_turn] if every_turn else []

    def _task(self, source: LabelledConversation, turns: list[int]) -> Task:
        return Task(
            source.task_id(turns[0]),
            source.prompt(turns[0]),
            self._reference(source, turns),
            source.trace_id,
            source.group,
            episode=True,
            last_turn=source.position(turns[-1]),
        )

    def _writes(self, source: LabelledConversation, turns: Iterable[int]) -> tuple[str, ...]:
        calls = (call for turn in turns for call in source.reply(turn).calls)
        return tuple(call.key for call in calls if call.name not in self.read_only_tools)

    def _reference(self, source: LabelledConversation, turns: list[int]) -> Reference:
        verdicts = source.verdicts
        last = turns[-1]
        bad = [turn for turn in turns if verdicts[turn].bad]
        reference = Reference(
            bad_replies=tuple(source.reply(turn) for turn in bad),
            notes=tuple(dict.fromkeys(note for turn in turns for note in verdicts[turn].notes)),
            failed=any(verdicts[turn].suspect for turn in turns),
            unwanted_calls=self._writes(source, bad),
        )
        if verdicts[last].good:
            reply = None if source.reply(last).calls else source.reply(last)
            reference = replace(reference, reply=reply, model=source.authors.get(last, ""))
        ended_well = verdicts[last].good and not (bad or verdicts.failed)
        if ended_well or all(verdicts[turn].good for turn in turns):
            writes = self._writes(source, turns)
            return replace(reference, wanted_calls=writes, no_other_writes=True)
        return self._corrected(reference, source, turns, bad[0]) if bad else reference

    def _corrected(
        self, reference: Reference, source: LabelledConversation, turns: list[int], first_bad: int
    ) -> Reference:
        """A reviewer flags the first wrong turn, so a right episode makes the writes before it."""
        verdicts = source.verdicts
        earlier_writes = self._writes(source, (turn for turn in turns if turn < first_bad))
        last_correction = verdicts[turns[-1]].correction
        if last_correction and last_correction.content:
            reference = replace(reference, reply=Reply(last_correction.content), corrected=True)

        correction = verdicts[first_bad].correction or Reply()
        call = verdicts[first_bad].corrected_call
        starts_here = first_bad == turns[0]
        # Another way to the same facts is as good, unless the episode starts at that very call.
        if call and (starts_here or call.name not in self.read_only_tools):
            due = [
                own.key
                for own in correction.calls
                if own == call or own.name not in self.read_only_tools
            ]
            return replace(
                reference,
                wanted_calls=(*earlier_writes, *due),
                no_new_writes=call.name not in self.read_only_tools,
                corrected=True,
            )
        if correction.content and (starts_here or self.settings.user == "none"):
            reply = Reply(correction.content)
            reference = replace(reference, reply=reply, corrected=True, ends_at_reply=True)
        elif verdicts[turns[-1]].good and not (reference.unwanted_calls or verdicts.failed):
            # It recovered, and had no wrong write to undo.
            earlier_writes = self._writes(source, turns)
        if reference.knows_the_answer:
            return replace(reference, wanted_calls=earlier_writes)
        return reference
