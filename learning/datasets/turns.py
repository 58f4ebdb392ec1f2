"""Tasks that ask for one turn, and the replies that the warm start imitates."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from learning.datasets.conversations import LabelledConversation
from learning.datasets.task_ids import content_id
from learning.types import Message, Reference, Reply, SftExample, Task
from learning.types.task import NO_REFERENCE


def turn_task(source: LabelledConversation, turn: int) -> Task:
    return Task(
        source.task_id(turn),
        source.prompt(turn),
        _reference(source, turn),
        source.trace_id,
        source.group,
    )


def _reference(source: LabelledConversation, turn: int) -> Reference:
    verdict = source.verdicts[turn]
    if verdict.good:
        return Reference(
            source.reply(turn), model=source.authors.get(turn, ""), notes=verdict.notes
        )
    if verdict.bad:
        return Reference(
            verdict.correction,
            corrected=verdict.correction is not None,
            bad_replies=(source.reply(turn),),
            notes=verdict.notes,
        )
    if verdict.suspect:
        proposed = turn == source.proposed_wrong_turn
        return Reference(failed=True, proposed_wrong=proposed, notes=verdict.notes)
    return NO_REFERENCE


def merged(tasks: Sequence[Task]) -> Task:
    """Make one task of those that share a prompt. They come in order of rising authority."""
    reference = NO_REFERENCE
    for task in tasks:
        reference = _updated(reference, task.reference)
    # The learned term reads a failure from the conversation that the task points into.
    failures = [task for task in tasks if task.reference.failed]
    if failures and reference.reply is None:
        failure = failures[-1]
        reference = replace(reference, failed=True, proposed_wrong=failure.reference.proposed_wrong)
        return replace(failure, reference=reference)
    return replace(tasks[-1], reference=reference)


def _updated(known: Reference, news: Reference) -> Reference:
    if known.reply and any(map(known.reply.says_the_same, news.bad_replies)):
        known = replace(known, reply=None, corrected=False, model="")
    # A good flag on what a correction already says leaves it a correction.
    repeats = known.reply and news.reply and known.reply.says_the_same(news.reply)
    if news.reply and (news.corrected or not repeats):
        known = replace(known, reply=news.reply, corrected=news.corrected, model=news.model)
    bad_replies = {reply.text: reply for reply in (*known.bad_replies, *news.bad_replies)}
    if known.reply:
        bad_replies.pop(known.reply.text, None)
    return replace(known, bad_replies=tuple(bad_replies.values()), notes=known.notes + news.notes)


def text_demonstration(task: Task) -> SftExample | None:
    if (reply := task.reference.reply) is None:
        return None
    return SftExample(task.id, task.prompt, reply, task.trace_id, content_id(task.id, reply.text))


def agent_demonstrations(
    source: LabelledConversation, usable: Collection[int]
) -> Iterator[SftExample]:
    """Stop at the first bad turn: a later correction may state what no tool result showed."""
    for turn in source.conversation.turns:
        verdict = source.verdicts[turn]
        reply = source.reply(turn) if verdict.good else verdict.correction
        if reply and turn in usable:
            message = source.conversation.messages[turn] if verdict.good else _as_named(reply, turn)
            task_id = source.task_id(turn)
            lesson = content_id(task_id, message)
            yield SftExample(task_id, source.prompt(turn), reply, source.trace_id, lesson)
        if verdict.bad:
            return


def _as_named(correction: Reply, turn: int) -> Message:
    """Return a correction as stored lesson ids hash it: a call alone has no content."""
    message = correction.as_message(turn)
    if not correction.content:
        del message["content"]
    return message


def teacher_demonstrations(
    source: LabelledConversation, turns: Collection[int], *, only_good: bool
) -> Iterator[SftExample]:
    """Yield the teacher's `turns`, up to the first that is bad or that may have been."""
    for turn in source.conversation.turns:
        verdict = source.verdicts[turn]
        if verdict.bad or (source.verdicts.failed and not verdict.good):
            return
        if turn in turns and (verdict.good or not only_good):
            task_id = source.task_id(turn)
            yield SftExample(task_id, source.prompt(turn), source.reply(turn), source.trace_id)
