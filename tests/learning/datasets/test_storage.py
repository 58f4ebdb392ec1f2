from io import BytesIO

from learning.datasets.conversations import LabelledConversation
from learning.datasets.dataset import DatasetBuilder, TaskRules
from learning.datasets.labels import Label, interpret
from learning.datasets.storage import read_datasets, write_datasets
from learning.datasets.task_ids import prompt_id, prompt_ids
from learning.types import Conversation, RequestSettings
from tests import tiny_agent


def chat(turns):
    return [
        {"role": role, "content": f'Turn {turn}: "é" \u2028 {10**18}'}
        for turn in range(turns)
        for role in ("user", "assistant")
    ]


def dataset_of(conversation, **fields):
    builder = DatasetBuilder(TaskRules())
    verdicts = interpret(conversation, [Label(1, good=True, note="Fine.")])
    builder.add(LabelledConversation("t", conversation, verdicts, **fields), trace_pk=1)
    return builder.finish()


def test_the_ids_of_one_pass_are_those_of_each_prompt():
    messages = [*chat(3), *tiny_agent.conversation(0)]
    turns = Conversation(messages).turns
    assert prompt_ids(messages) == {turn: prompt_id(messages[:turn]) for turn in turns}


def test_datasets_come_back_whole_and_share_their_conversations():
    agent = Conversation(tiny_agent.conversation(0), tiny_agent.TOOLS)
    settings = {2: RequestSettings(stop=["\n"], response_format={"type": "json_object"})}
    written = [
        dataset_of(Conversation(chat(3))),
        dataset_of(agent, is_agent=True, settings=settings),
    ]
    write_datasets(stream := BytesIO(), written)
    read = read_datasets(BytesIO(stream.getvalue()))
    assert read == written
    items = [*read[0].tasks, *read[0].demonstrations]
    assert (len(items), len({id(item.prompt.conversation) for item in items})) == (6, 1)


def test_ten_times_the_turns_write_about_ten_times_the_bytes():
    sizes = []
    for turns in (20, 200):
        write_datasets(stream := BytesIO(), [dataset_of(Conversation(chat(turns)))])
        sizes.append(stream.tell())
    assert 9 < sizes[1] / sizes[0] < 11
