"""Makes the tasks that ask for one turn, and the SFT examples that the warm start imitates."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from learning.datasets.conversations import LabelledConversation
from learning.datasets.task_ids import content_id
from learning.types import Message, Reference, Reply, SftExample, Task
from learning.types.task import NO_REFERENCE


def turn_task(labelled: LabelledConversation, turn: int) -> Task:
    """Return the task that asks for one turn, with what the labels say of that turn."""
    return Task(
        labelled.task_id(turn),
        labelled.prompt(turn),
        _reference(labelled, turn),
        trace_id=labelled.trace_id,
        group=labelled.group,
    )


def _reference(labelled: LabelledConversation, turn: int) -> Reference:
    verdict = labelled.verdicts[turn]
    if verdict.good:
        return Reference(
            reply=labelled.reply(turn),
            model=labelled.authors.get(turn, ""),
            notes=verdict.notes,
        )
    if verdict.bad:
        return Reference(
            reply=verdict.correction,
            corrected=verdict.correction is not None,
            bad_replies=(labelled.reply(turn),),
            notes=verdict.notes,
        )
    if verdict.suspect:
        return Reference(
            failed=True,
            proposed_as_first_mistake=turn == labelled.proposed_wrong_turn,
            notes=verdict.notes,
        )
    return NO_REFERENCE


def merge_tasks(tasks: Sequence[Task]) -> Task:
    """Make one task of those that share a prompt. They come in order of rising authority."""
    reference = NO_REFERENCE
    for task in tasks:
        reference = _merge_references(reference, task.reference)

    # The learned term reads a failure from the conversation that the task points into.
    failures = [task for task in tasks if task.reference.failed]
    if failures and reference.reply is None:
        failure = failures[-1]
        reference = replace(
            reference,
            failed=True,
            proposed_as_first_mistake=failure.reference.proposed_as_first_mistake,
        )
        return replace(failure, reference=reference)
    return replace(tasks[-1], reference=reference)


def _merge_references(weaker: Reference, stronger: Reference) -> Reference:
    """Combine two references for one prompt. Where they disagree, the stronger holds."""
    merged = weaker
    right_reply = weaker.reply
    if right_reply and any(right_reply.says_the_same(reply) for reply in stronger.bad_replies):
        merged = replace(merged, reply=None, corrected=False, model="")

    if stronger.reply:
        # A good flag on what a correction already says leaves it a correction.
        is_repeat = merged.reply is not None and merged.reply.says_the_same(stronger.reply)
        if stronger.corrected or not is_repeat:
            merged = replace(
                merged,
                reply=stronger.reply,
                corrected=stronger.corrected,
                model=stronger.model,
            )

    bad_replies = {reply.text: reply for reply in weaker.bad_replies + stronger.bad_replies}
    if merged.reply:
        bad_replies.pop(merged.reply.text, None)
    return replace(
        merged,
        bad_replies=tuple(bad_replies.values()),
        notes=weaker.notes + stronger.notes,
    )


def text_demonstration(task: Task) -> SftExample | None:
    """Return the SFT example of a task without tools, if its right reply is known."""
    reply = task.reference.reply
    if reply is None:
        return None
    return SftExample(task.id, task.prompt, reply, task.trace_id, content_id(task.id, reply.text))


def agent_demonstrations(
    labelled: LabelledConversation,
    usable_turns: Collection[int],
) -> list[SftExample]:
    """Return the SFT examples of a conversation with tools: its good and its corrected turns.

    They stop at the first bad turn, since a later correction may state what no tool result showed.
    """
    examples = []
    for turn in labelled.conversation.turns:
        verdict = labelled.verdicts[turn]
        reply = labelled.reply(turn) if verdict.good else verdict.correction
        if reply and turn in usable_turns:
            if verdict.good:
                message = labelled.conversation.messages[turn]
            else:
                message = _correction_as_hashed(reply, turn)
            task_id = labelled.task_id(turn)
            example = SftExample(
                task_id,
                labelled.prompt(turn),
                reply,
                labelled.trace_id,
                content_id(task_id, message),
            )
            examples.append(example)
        if verdict.bad:
            break
    return examples


def _correction_as_hashed(correction: Reply, turn: int) -> Message:
    """Return a correction as stored content ids hash it: a call alone has no content."""
    message = correction.as_message(turn)
    if not correction.content:
        del message["content"]
    return message


def teacher_demonstrations(
    labelled: LabelledConversation,
    teacher_turns: Collection[int],
    *,
    only_good: bool,
) -> list[SftExample]:
    """Return the teacher's turns as SFT examples, up to the first that is bad or may have been."""
    examples = []
    for turn in labelled.conversation.turns:
        verdict = labelled.verdicts[turn]
        may_be_bad = labelled.verdicts.failed and not verdict.good
        if verdict.bad or may_be_bad:
            break
        if turn in teacher_turns and (verdict.good or not only_good):
            example = SftExample(
                labelled.task_id(turn),
                labelled.prompt(turn),
                labelled.reply(turn),
                labelled.trace_id,
            )
            examples.append(example)
    return examples
