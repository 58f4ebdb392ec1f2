"""Trains on episodes that this script plays: python own_loop.py URL KEY [STEPS]."""

import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from openai import OpenAI

from webapp.demo.mailbox import TOOLS, Mailbox, Question, subjects  # Yours go here.

url, key = sys.argv[1:3]
steps = int(sys.argv[3]) if sys.argv[3:] else 20
api = httpx.Client(base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {key}"})
topics = subjects(random.Random(1))
mailbox = Mailbox(topics, random.Random(1))

asked = {"own_loop": True, "config": {"steps": steps, "max_new_tokens": 40}}
run = f"/runs/{api.post('/runs', json=asked).raise_for_status().json()['number']}"
while (status := api.get(run).json())["stage"] != "grpo" and not status["error"]:
    time.sleep(1)
policy = OpenAI(base_url=f"{url}/api/v1{run}/v1", api_key=key)


def play(question: Question) -> dict[str, Any]:
    messages: list[Any] = question.messages
    tools: list[Any] = TOOLS
    ids = []
    for _ in range(4):
        reply = policy.chat.completions.create(model="policy", messages=messages, tools=tools)
        ids.append(reply.id)
        messages.append(message := reply.choices[0].message)
        for call in (it for it in message.tool_calls or [] if it.type == "function"):
            result = mailbox.call(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not message.tool_calls:
            break
    # Leave the reward out, and the project's rubric scores the episode.
    return {"completions": ids, "reward": float(message.content == question.answer)}


with ThreadPoolExecutor(32) as pool:
    for _ in range(steps):
        questions = [mailbox.question(topic) for topic in random.sample(topics, 4)]
        tries = [pool.map(play, [question] * 8) for question in questions]
        groups = [{"episodes": list(episodes)} for episodes in tries]
        print(api.post(f"{run}/groups", json={"groups": groups}).raise_for_status().json())
