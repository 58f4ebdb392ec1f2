"""Has an LLM write tasks like flagged failures or from documents, and finds near duplicates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from learning.clients.inference import InferenceError
from learning.rewards.judge import judge_case
from learning.rewards.judge_client import Judge, build_request
from learning.rewards.judge_replies import parse_json_object
from learning.rewards.truncation import shorten_to_fit
from learning.types import Message, Prompt, Reference, Task, text_of, with_system_prompts
from learning.types.json_values import storable_text

if TYPE_CHECKING:
    from learning.rewards.reward_model.types import Embed

# How many tasks one request asks for.
TASKS_PER_REQUEST = 4
# The most characters that a passage of a document has.
MAX_PASSAGE_CHARACTERS = 2000
# These are cosine similarities of sentence embeddings. From the first on, a question is too near to
# one of an evaluation split. From the second on, it is a duplicate.
RESERVED_SIMILARITY = 0.85
DUPLICATE_SIMILARITY = 0.95

_PASSAGE_BREAKS = ("\n\n", "\n", " ")
_SEEDS_PER_JOB = 1000
_SEED_RANGE = 2**31

GeneratedTasks = list[Task] | InferenceError
"""The tasks that one request gave, or its error."""


class _QuestionAndAnswer(NamedTuple):
    question: str
    answer: str


_Generated = list[_QuestionAndAnswer] | InferenceError


def last_question(task: Task) -> str:
    """Return the text of the last user message in a task's prompt."""
    for message in reversed(task.prompt.messages):
        if message["role"] == "user":
            return text_of(message)
    return ""


def tasks_like_failures(llm: Judge, failures: Sequence[Task], seed: int) -> list[GeneratedTasks]:
    """Write tasks like each failure. A new question takes the place of its last user message."""
    cases = []
    for failure in failures:
        case, _ = shorten_to_fit(judge_case(failure), llm.max_characters)
        cases.append(case)
    results = _generate(llm, "failure_prompt.txt", cases, seed)

    return [
        _as_tasks(generated, template=failure, history=_before_last_question(failure))
        for failure, generated in zip(failures, results, strict=True)
    ]


def tasks_from_passages(
    llm: Judge,
    passages: Sequence[str],
    template: Task,
    seed: int,
) -> list[GeneratedTasks]:
    """Write tasks about each passage, with the system prompt and tools of `template`.

    With no tools to find the passage by, it is shown before the question.
    """
    rules = template.prompt.conversation.system_prompts
    cases = [{"instructions": rules, "passage": passage} for passage in passages]
    results = _generate(llm, "document_prompt.txt", cases, seed)

    all_tasks = []
    for passage, generated in zip(passages, results, strict=True):
        tasks = _as_tasks(
            generated,
            template=template,
            history=with_system_prompts(rules, []),
            prefix="" if template.prompt.tools else f"{passage}\n\n",
        )
        all_tasks.append(tasks)
    return all_tasks


def passages_of(text: str) -> list[str]:
    """Cut a document into passages, at a paragraph's end where there is one."""
    passages = []
    text = text.replace("\r\n", "\n").strip()
    while len(text) > MAX_PASSAGE_CHARACTERS:
        end = _passage_end(text)
        passages.append(text[:end].strip())
        text = text[end:].strip()
    if text:
        passages.append(text)
    return passages


def _passage_end(text: str) -> int:
    """Return the position of the best break in the second half of the longest passage."""
    for separator in _PASSAGE_BREAKS:
        position = text.rfind(separator, MAX_PASSAGE_CHARACTERS // 2, MAX_PASSAGE_CHARACTERS)
        if position > 0:
            return position
    return MAX_PASSAGE_CHARACTERS


def _before_last_question(task: Task) -> list[Message]:
    messages = task.prompt.messages
    for position in reversed(range(len(messages))):
        if messages[position]["role"] == "user":
            return messages[:position]
    return []


def _generate(
    llm: Judge,
    prompt_file: str,
    cases: Sequence[dict[str, Any]],
    seed: int,
) -> list[_Generated]:
    """Send one request for each case, and return the questions and answers that each gave."""
    requests = []
    for position, case in enumerate(cases):
        request = build_request(
            prompt_file, {"count": str(TASKS_PER_REQUEST)}, case, None, __package__
        )
        # Each has a seed of its own, or the cache would answer a repeated case with the same tasks.
        request_seed = (_SEEDS_PER_JOB * seed + position) % _SEED_RANGE
        requests.append(request | {"temperature": 1, "seed": request_seed})
    return llm.ask(requests, _parse_reply)


def _parse_reply(_position: int, reply: str) -> list[_QuestionAndAnswer]:
    """Read the LLM's reply. A null makes it unreadable, and an empty text drops only its task."""
    pairs = []
    for task in parse_json_object(reply)["tasks"][:TASKS_PER_REQUEST]:
        if task["question"] is None or task["answer"] is None:
            raise ValueError("a question or an answer is null")
        question = storable_text(str(task["question"])).strip()
        answer = storable_text(str(task["answer"])).strip()
        if question and answer:
            pairs.append(_QuestionAndAnswer(question, answer))
    return pairs


def _as_tasks(
    generated: _Generated,
    *,
    template: Task,
    history: list[Message],
    prefix: str = "",
) -> GeneratedTasks:
    """Make a task of each question, asked after `history` with the template's tools."""
    if isinstance(generated, InferenceError):
        return generated

    tasks = []
    tools = template.prompt.tools
    for question, answer in generated:
        user_message: Message = {"role": "user", "content": prefix + question}
        task = Task(
            question,
            Prompt.of([*history, user_message], tools, template.prompt.settings),
            Reference.of(answer),
            trace_id=template.trace_id,
            episode=bool(tools),
            synthetic=True,
        )
        tasks.append(task)
    return tasks


def far_from(
    embed: "Embed",
    texts: Sequence[str],
    others: Sequence[str],
    limit: float,
) -> list[bool]:
    """Say for each text whether its cosine similarity to all the others is below `limit`."""
    if not (texts and others):
        return [True] * len(texts)
    similarities = embed(texts) @ embed(others).T
    is_far = similarities.max(axis=1) < limit
    return [bool(value) for value in is_far]
