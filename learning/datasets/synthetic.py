"""Writes tasks like flagged failures or from documents, and drops those too near to others."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from learning.clients.inference import InferenceError
from learning.rewards.judge import case_of
from learning.rewards.judge_client import Judge, object_in, request_for
from learning.rewards.truncation import fitted
from learning.types import Message, Prompt, Reference, Task, text_of, under_rules
from learning.types.json_values import storable_text

if TYPE_CHECKING:
    from learning.rewards.outcomes import Embed

AT_A_TIME = 4
PASSAGE = 2000
NEAR_RESERVED = 0.85
DUPLICATE = 0.95
"""Cosines of sentence embeddings."""
Written = list[Task] | InferenceError


def last_question(task: Task) -> str:
    return next(
        (
            text_of(message)
            for message in reversed(task.prompt.messages)
            if message["role"] == "user"
        ),
        "",
    )


def like_failures(llm: Judge, failures: Sequence[Task], seed: int) -> list[Written]:
    """Each new task takes the place of its failure's last user message."""
    cases = [fitted(case_of(task), llm.max_characters)[0] for task in failures]
    written = _ask(llm, "failure_prompt.txt", cases, seed)
    return [
        _tasks(it, like, _before_the_question(like))
        for it, like in zip(written, failures, strict=True)
    ]


def from_passages(llm: Judge, passages: Sequence[str], like: Task, seed: int) -> list[Written]:
    """They have the system prompt and tools of `like`. With no tools, the passage is shown too."""
    rules = like.prompt.conversation.rules
    cases: list[dict[str, Any]] = [
        {"instructions": rules, "passage": passage} for passage in passages
    ]
    found = []
    for passage, it in zip(passages, _ask(llm, "document_prompt.txt", cases, seed), strict=True):
        lead = "" if like.prompt.tools else f"{passage}\n\n"
        found.append(_tasks(it, like, under_rules(rules, []), lead))
    return found


def passages_of(text: str) -> list[str]:
    """Cut at a paragraph's end where there is one, and else at a space."""
    passages = []
    text = text.replace("\r\n", "\n").strip()
    while len(text) > PASSAGE:
        ends = (text.rfind(mark, PASSAGE // 2, PASSAGE) for mark in ("\n\n", "\n", " "))
        end = next((end for end in ends if end > 0), PASSAGE)
        passages.append(text[:end].strip())
        text = text[end:].strip()
    return [it for it in (*passages, text) if it]


def _before_the_question(task: Task) -> list[Message]:
    messages = task.prompt.messages
    return messages[
        : max((n for n, message in enumerate(messages) if message["role"] == "user"), default=0)
    ]


def _ask(
    llm: Judge, prompt: str, cases: list[dict[str, Any]], seed: int
) -> list[list[tuple[str, str]] | InferenceError]:
    def read(_: int, reply: str) -> list[tuple[str, str]]:
        pairs = [
            (task["question"], task["answer"]) for task in object_in(reply)["tasks"][:AT_A_TIME]
        ]
        texts = [
            [storable_text(str(it)).strip() for it in pair if it is not None] for pair in pairs
        ]
        return [(question, answer) for question, answer in texts if question and answer]

    # Each has a seed of its own, or the cache would answer a repeated case with the same tasks.
    requests = [
        request_for(prompt, {"count": str(AT_A_TIME)}, case, None, __package__)
        | {"temperature": 1, "seed": (1000 * seed + position) % 2**31}
        for position, case in enumerate(cases)
    ]
    return llm.ask(requests, read)


def _tasks(
    written: list[tuple[str, str]] | InferenceError,
    like: Task,
    before: list[Message],
    lead: str = "",
) -> Written:
    if isinstance(written, InferenceError):
        return written
    return [
        Task(
            question,
            Prompt.of(
                [*before, {"role": "user", "content": lead + question}],
                like.prompt.tools,
                like.prompt.settings,
            ),
            Reference.of(answer),
            trace_id=like.trace_id,
            episode=bool(like.prompt.tools),
            synthetic=True,
        )
        for question, answer in written
    ]


def far_from(
    embed: "Embed", texts: Sequence[str], others: Sequence[str], limit: float
) -> list[bool]:
    if not (texts and others):
        return [True] * len(texts)
    return [*map(bool, (embed(texts) @ embed(others).T).max(axis=1) < limit)]
