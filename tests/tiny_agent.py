"""An agent's task for the tiny model: look in a box, and name the kind of what is there."""

import itertools
import random
from dataclasses import replace

from learning.types import Conversation, Prompt, Reference, Reply, SftExample, Task
from learning.types.tool_calls import ToolCall
from tests import tiny

TEMPLATE = (
    "{% for m in messages %}<|start|> {{ m.role }} {{ m.content }} "
    "{% for it in m.tool_calls or [] %}"
    "<call> {{ it.function.name }} <with> {{ it.function.arguments | tojson }} </call> "
    "{% endfor %}<|end|> {% endfor %}{% if add_generation_prompt %}<|start|> assistant{% endif %}"
)
WORDS = ["<call>", "<with>", "</call>", "tool", "look", "drop", '{"box":', "1}", "2}"]
_BOX = {"type": "object", "properties": {"box": {"type": "integer"}}, "required": ["box"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": _BOX}}
    for name in ("look", "drop")
]
KIND_OF = {word: kind for kind, words in tiny.KINDS.items() for word in words}
LOOK = ToolCall("look", {"box": 1})
DROP = ToolCall("drop", {"box": 1})


def save_model(folder):
    return tiny.save_tiny_model(folder, template=TEMPLATE, more_words=WORDS)


def calling(call, result):
    return [
        {"role": "assistant", "content": None, "tool_calls": [call.as_openai_call("c")]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def conversation(number, reply=None):
    """The question says nothing of the box, so only the tool's result can give the answer."""
    question = " ".join(
        next(itertools.islice(itertools.product(tiny.FILLERS, repeat=4), number, None))
    )
    said = {"role": "assistant", "content": reply or KIND_OF[content(number)]}
    return [*tiny.messages(question), *calling(LOOK, content(number)), said]


def content(number):
    return random.Random(number).choice([*KIND_OF])


def task(messages, start=2, name="t", reference=None, **labels):
    prompt = Prompt(Conversation(messages, TOOLS), start)
    labelled = replace(Reference.of(reference), **labels)
    return Task(name, prompt, labelled, trace_id=name, episode=True)


def demonstration(name, messages, tools=(), trace_id=""):
    """The last message is the reply to imitate."""
    prompt = Prompt(Conversation(messages, list(tools)), len(messages) - 1)
    return SftExample(name, prompt, prompt.recorded_reply, trace_id)


def tasks(count, start=0):
    return [
        task(conversation(n), name=str(n), reference=KIND_OF[content(n)])
        for n in range(start, start + count)
    ]


def guessing_lessons(count):
    """They teach looking, and then an answer that is by chance half of the time."""
    guesses = itertools.cycle([None, "fruit", None, "animal"])
    return [
        demonstration(f"{n} {end}", conversation(n, kind)[:end], TOOLS, str(n))
        for n, kind in zip(range(count), guesses, strict=False)
        for end in (3, 5)
    ]


def trace(number, reply=None, **fields):
    return {"id": f"box-{number}", "messages": conversation(number, reply), "tools": TOOLS} | fields


def scripted(*script):
    """Each step of the script is a call, a list of calls or a reply. Then it says "done"."""

    def agent(episodes):
        for episode in episodes:
            step = [*script, *["done"] * 9][episode.trajectory.turns]
            calls = [] if isinstance(step, str) else step if isinstance(step, list) else [step]
            episode.add_reply(
                Reply("" if calls else step, tuple(calls), malformed=step == "<call>")
            )

    return agent
