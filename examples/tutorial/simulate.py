"""Plays the tutorial's users and its reviewer, from the sample's messages and labels."""

import csv
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import httpx
from app import queue_of, route

with Path(os.environ["SAMPLE"], "train.csv").open(newline="") as file:
    RIGHT_QUEUES = {row["text"]: row["label"] for row in csv.DictReader(file)}
MESSAGES = list(RIGHT_QUEUES)

api = httpx.Client(
    base_url=f"{os.environ['TRACEWHEEL']}/api/v1",
    headers={"Authorization": f"Bearer {os.environ['KEY']}"},
    timeout=60,
)


def send_feedback(trace_id: str, is_right: bool, **fields: Any) -> None:
    """Send a label. Its source says that no person gave it."""
    verdict = "good" if is_right else "bad"
    feedback = {"trace_id": trace_id, "verdict": verdict, "source": "simulated", **fields}
    api.post("/feedback", json=feedback).raise_for_status()


@click.group()
def simulate() -> None:
    """Play the tutorial's users and its reviewer."""


@simulate.command()
@click.option("--count", type=click.IntRange(1), required=True, help="How many messages to send.")
@click.option("--skip", type=click.IntRange(0), default=0, help="How many were sent before.")
@click.option("--thumbs", is_flag=True, help="Rate each reply good or bad.")
def users(count: int, skip: int, thumbs: bool) -> None:
    """Send messages through the app, each from another user."""

    def ask(number: int) -> bool:
        message = MESSAGES[number]
        reply = route(message, user=f"employee-{number}")
        is_right = queue_of(reply) == RIGHT_QUEUES[message]
        if thumbs:
            send_feedback(reply.id, is_right)
        return is_right

    numbers = range(len(MESSAGES))[skip : skip + count]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(ask, numbers))
    print(f"Sent {len(results)} messages. {sum(results)} went to the right queue.")


@simulate.command()
def reviewer() -> None:
    """Flag each unlabelled reply good, or correct it."""
    listing = api.get("/traces", params={"label": "none", "limit": 1000}).raise_for_status()
    good = 0
    corrected = 0
    for trace in listing.json()["items"]:
        *_, question, reply = trace["messages"]
        right_queue = RIGHT_QUEUES.get(question["content"])
        if right_queue is None:
            continue
        # All traffic is labelled, so these labels are a fair sample of it.
        if reply["content"].strip() == right_queue:
            send_feedback(trace["id"], True, at_random=True)
            good += 1
        else:
            send_feedback(trace["id"], False, at_random=True, correction=right_queue)
            corrected += 1
    print(f"Flagged {good} replies good, and corrected {corrected}.")


if __name__ == "__main__":
    simulate()
