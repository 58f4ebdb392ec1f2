"""Model-written requests for train tickets, each with the JSON that it should become."""

import json
import random

from learning.types import Prompt, Reference, Task

CITIES = ["Leeds", "York", "New Delhi", "Oslo", "Lima", "San Jose", "Cairo", "Perth", "Bergen"]
CITIES += ["Porto", "Kyoto", "Quebec", "Malaga", "Cape Town", "Geneva", "Dublin"]
DAYS = ["Monday", "Friday", "tomorrow", "next week", "Sunday", "tonight"]
WORDINGS = [
    ("buy", "I need a ticket from {origin} to {destination} for {day}"),
    ("buy", "Get me to {destination} from {origin}, please"),
    ("buy", "Could I travel to {destination} {day}?"),
    ("refund", "Cancel my trip to {destination} and pay me back"),
    ("refund", "I want my money back for the train from {origin} {day}"),
]


def flat(action, values):
    return {"action": action} | values


def entity_list(action, values):
    return {"entities": [{"type": name, "text": text} for name, text in values.items()]}


def tasks(count, shape=flat, seed=0):
    rng = random.Random(seed)
    made = []
    for number in range(count):
        action, wording = WORDINGS[number % len(WORDINGS)]
        origin, destination = rng.sample(CITIES, 2)
        values = {"origin": origin, "destination": destination, "day": rng.choice(DAYS)}
        values = {name: text for name, text in values.items() if f"{{{name}}}" in wording}
        prompt = Prompt.of([{"role": "user", "content": wording.format(**values)}])
        reference = Reference.of(json.dumps(shape(action, values)))
        made.append(Task(f"{seed}-{number}", prompt, reference))
    return made
