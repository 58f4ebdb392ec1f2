"""The tutorial's app. It routes a help desk message to a queue: python app.py MESSAGE.

It knows nothing of Tracewheel. The OpenAI SDK reads OPENAI_BASE_URL and OPENAI_API_KEY.
"""

import os
import sys
from pathlib import Path

from openai import OpenAI
from openai.types.chat import ChatCompletion

SYSTEM_PROMPT = Path(os.environ["SAMPLE"], "prompt.txt").read_text().strip()
client = OpenAI()


def route(message: str, user: str) -> ChatCompletion:
    """Ask the model which queue should get this user's message."""
    return client.chat.completions.create(
        model=os.environ["APP_MODEL"],
        messages=[
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": message},
        ],
        temperature=0,
        max_tokens=8,
        user=user,
    )


def queue_of(reply: ChatCompletion) -> str:
    return (reply.choices[0].message.content or "").strip()


if __name__ == "__main__":
    reply = route(sys.argv[1], user="me")
    print(f"{queue_of(reply)} (from {reply.model})")
