"""The agent demo: a mailbox agent learns from an older agent's traces and their labels."""

import json
import random
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from statistics import fmean
from typing import Any, cast

import openai

from learning.types.json_values import unwrap
from webapp.demo.admin import Admin
from webapp.demo.client import GatewayReply
from webapp.demo.mailbox import TOOLS, UNKNOWN, Mailbox, Question, subjects
from webapp.demo.old_agent import converse, labels_on

_TEST_SUBJECTS = 40
_QUESTIONS_A_SUBJECT = 4
_LABELLED = 120
_MOST_TURNS = 4
_TURN_TOKENS = 40
_AT_ONCE = 20
_LIVE_BATCH = 24
_MOST_LIVE = 480
_TRAINING = {
    "warm_start_rate": 6e-4,
    "steps": 16,
    "tasks_per_step": 10,
    "group_size": 8,
    "rate": 2e-4,
    # Scaled, a lucky "I don't know" among wrong answers outweighs all else, and the agent gives up.
    "scaling": "none",
    "max_new_tokens": _TURN_TOKENS,
}
_RUBRIC = [{"kind": "reference", "name": "The right answer", "match": "exact"}]
# The first champion calls no tools, so a challenger that works must be slower, and call more.
_RULE = {"max_tool_rate_change": None, "max_latency_ratio": None}
_PREFERENCES = {
    "training_sources": ["simulated"],
    "release_rule": _RULE | {"live_source": "simulated", "auto_promote": True},
}


@contextmanager
def _serving(mailbox: Mailbox) -> Iterator[str]:
    """The tools' endpoint, as a team would write theirs."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(mailbox.call(asked["tool"], asked["arguments"]).encode())

        def log_message(self, *_: object) -> None:
            """The demo's own progress is on standard error."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class AgentDemo(Admin):
    def __init__(self, url: str, project: str, api_key: str, seed: int, replay: bool) -> None:
        super().__init__(url, project, api_key, seed)
        self._project = project
        self._replay = replay
        self._rng = random.Random(seed)
        every = subjects(self._rng)
        self._users = count()
        self._test_subjects = every[:_TEST_SUBJECTS]
        self._subjects = every[_TEST_SUBJECTS:]
        self._mailbox = Mailbox(self._subjects, self._rng)
        # Other mail, about other projects, which the product never sees.
        self._test_mailbox = Mailbox(self._test_subjects, self._rng)
        self._test = self._questions(self._test_mailbox, self._test_subjects)
        self._live_left = _MOST_LIVE

    @contextmanager
    def tools(self) -> Iterator[None]:
        with _serving(self._mailbox) as self._tools_url:
            yield

    def play(self) -> dict[str, Any]:
        self._product.api("PUT", "/preferences", _PREFERENCES)
        self._product.api("POST", "/rubrics", {"terms": _RUBRIC})
        self._product.api("PUT", "/environment", {"max_turns": _MOST_TURNS})
        self._say("A scripted agent's conversations come in, and a simulated reviewer labels some")
        labelled = self._send_traffic()
        self._answer_tools_by("replay" if self._replay else "live")
        run = self.train(gate=False, **_TRAINING)
        self._answer_tools_by("live")
        self._product.api("POST", "/releases", {"challenger": run["candidate"]})
        return self._report(run, self.release(run)) | {"conversations": labelled}

    def _questions(self, mailbox: Mailbox, about: list[str]) -> list[Question]:
        return [mailbox.question(it) for _ in range(_QUESTIONS_A_SUBJECT) for it in about]

    def _answer_tools_by(self, mode: str) -> None:
        live = {"url": self._tools_url, "safe": True} if mode == "live" else {}
        for tool in TOOLS:
            setting = {"name": tool["function"]["name"], "mode": mode, "read_only": True}
            self._product.api("PUT", "/environment/tools", setting | live)

    def _send_traffic(self) -> dict[str, int]:
        """Counts the labelled conversations. A project's mail stays within one split."""
        questions = self._questions(self._mailbox, self._subjects)
        given = Counter[str]()
        traces = [
            {"id": f"mail-{number}", "group": it.subject, "model": "old-agent", "tools": TOOLS}
            | {"messages": converse(self._mailbox, it, self._rng)}
            for number, it in enumerate(questions)
        ]
        splits = self._product.splits(set(self._product.api("POST", "/traces", traces)["ids"]))
        for question, trace in zip(questions, cast(list[Any], traces), strict=True):
            split = splits[trace["id"]]
            if split != "train" or given[split] < _LABELLED:
                given[split] += 1
                for label in labels_on(question, trace["messages"]):
                    about = {"trace_id": trace["id"], "at_random": split == "held-out"}
                    self._product.api("POST", "/feedback", label | about)
                    given["good in training"] += (split, label["verdict"]) == ("train", "good")
        return {"sent": len(traces), **given}

    def _ask(
        self, mailbox: Mailbox, questions: Sequence[Question], candidate: str | None = None
    ) -> list[GatewayReply]:
        """The app's own loop, through the gateway."""

        async def one(client: openai.AsyncOpenAI, question: Question) -> GatewayReply:
            messages: list[Any] = question.messages
            asked: dict[str, Any] = {"tools": TOOLS, "temperature": 0, "max_tokens": _TURN_TOKENS}
            asked |= {"model": self._project, "user": f"user-{next(self._users)}"}
            for turn in range(1, _MOST_TURNS + 1):
                reply = await client.chat.completions.create(messages=messages, **asked)
                messages.append(message := reply.choices[0].message)
                if not message.tool_calls:
                    return GatewayReply(reply.id, (message.content or "").strip(), turn)
                for call in message.tool_calls:
                    result = mailbox.call(call.function.name, unwrap(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            return GatewayReply(reply.id, "", _MOST_TURNS)

        return self._product.for_each(one, questions, candidate, _AT_ONCE)

    def _serve_live_users(self) -> bool:
        if not self._live_left:
            return False
        self._live_left -= _LIVE_BATCH
        questions = [*map(self._mailbox.question, self._rng.sample(self._subjects, _LIVE_BATCH))]
        for question, reply in zip(questions, self._ask(self._mailbox, questions), strict=True):
            rating = {"verdict": "good" if reply.text == question.answer else "bad"}
            self._product.api(
                "POST", "/feedback", rating | {"trace_id": reply.id, "source": "simulated"}
            )
        return True

    def _measure(self, candidate: str) -> dict[str, float]:
        """Any reply that is neither right nor "I don't know" counts as made up."""
        replies = self._ask(self._test_mailbox, self._test, candidate)
        pairs = [(reply.text, it.answer) for reply, it in zip(replies, self._test, strict=True)]
        return {
            "accuracy": fmean(said == answer for said, answer in pairs),
            "made_up": fmean(said not in (answer, UNKNOWN) for said, answer in pairs),
            "turns": fmean(reply.turns for reply in replies),
        }

    def _report(self, run: dict[str, Any], release: dict[str, Any]) -> dict[str, Any]:
        self._say(f"Measuring each stage on {len(self._test)} questions about unseen mail")
        stages = {"base": run["parent"], "warm_start": run["warm_start"], "grpo": run["candidate"]}
        stages["final"] = self.champion()
        found = {name: self._measure(name) for name in dict.fromkeys(stages.values())}
        steps = [it["figures"] for it in run["history"]]
        return self._identity | {
            **{
                figure: {stage: found[name][figure] for stage, name in stages.items()}
                for figure in ("accuracy", "made_up", "turns")
            },
            **{name: sum(step.get(name, 0) for step in steps) for name in ("episodes", "dropped")},
            **{name: run["summary"][name] for name in ("corrections", "flags", "supervised")},
            "tools": "replay" if self._replay else "live",
            "candidates": stages,
            "test_messages": len(self._test),
            "label_source": "simulated",
            "promoted": release["status"] == "promoted",
            "releases": [release],
        }
