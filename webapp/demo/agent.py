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

from learning.types.json_values import parse_if_json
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
    """Serve the mailbox's tools over HTTP, as a team would serve theirs, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            call = json.loads(body)
            result = mailbox.call(call["tool"], call["arguments"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(result.encode())

        def log_message(self, *_: object) -> None:
            """Log nothing, since the demo's own progress is on standard error."""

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
        all_subjects = subjects(self._rng)
        self._users = count()
        self._test_subjects = all_subjects[:_TEST_SUBJECTS]
        self._subjects = all_subjects[_TEST_SUBJECTS:]
        self._mailbox = Mailbox(self._subjects, self._rng)
        # The test mail is about other projects, and the product never sees it.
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
        return [mailbox.question(subject) for subject in about * _QUESTIONS_A_SUBJECT]

    def _answer_tools_by(self, mode: str) -> None:
        live = {"url": self._tools_url, "safe": True} if mode == "live" else {}
        for tool in TOOLS:
            setting = {"name": tool["function"]["name"], "mode": mode, "read_only": True}
            self._product.api("PUT", "/environment/tools", setting | live)

    def _send_traffic(self) -> dict[str, int]:
        """Send the old agent's conversations with their labels, and return how many of each."""
        questions = self._questions(self._mailbox, self._subjects)
        traces: list[dict[str, Any]] = [
            {
                "id": f"mail-{number}",
                # The mail about one subject stays within one split.
                "group": question.subject,
                "model": "old-agent",
                "tools": TOOLS,
                "messages": converse(self._mailbox, question, self._rng),
            }
            for number, question in enumerate(questions)
        ]
        receipt = self._product.api("POST", "/traces", traces)
        splits = self._product.splits(set(receipt["ids"]))

        counts = Counter[str]()
        for question, trace in zip(questions, traces, strict=True):
            split = splits[trace["id"]]
            if split == "train" and counts[split] >= _LABELLED:
                continue
            counts[split] += 1
            for label in labels_on(question, trace["messages"]):
                feedback = label | {"trace_id": trace["id"], "at_random": split == "held-out"}
                self._product.api("POST", "/feedback", feedback)
                is_good_example = split == "train" and label["verdict"] == "good"
                counts["good in training"] += int(is_good_example)
        return {"sent": len(traces), **counts}

    def _ask(
        self, mailbox: Mailbox, questions: Sequence[Question], candidate: str | None = None
    ) -> list[GatewayReply]:
        """Answer each question by the app's own tool loop, through the gateway."""

        async def answer_one(client: openai.AsyncOpenAI, question: Question) -> GatewayReply:
            messages: list[Any] = question.messages
            user = f"user-{next(self._users)}"
            for turn in range(1, _MOST_TURNS + 1):
                reply = await client.chat.completions.create(
                    model=self._project,
                    messages=messages,
                    tools=cast(Any, TOOLS),
                    temperature=0,
                    max_tokens=_TURN_TOKENS,
                    user=user,
                )
                message: Any = reply.choices[0].message
                messages.append(message)
                if not message.tool_calls:
                    return GatewayReply(reply.id, (message.content or "").strip(), turn)
                for call in message.tool_calls:
                    result = mailbox.call(
                        call.function.name, parse_if_json(call.function.arguments)
                    )
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            return GatewayReply(reply.id, "", _MOST_TURNS)

        return self._product.for_each(answer_one, questions, candidate, _AT_ONCE)

    def _serve_live_users(self) -> bool:
        if not self._live_left:
            return False
        self._live_left -= _LIVE_BATCH
        asked_about = self._rng.sample(self._subjects, _LIVE_BATCH)
        questions = [self._mailbox.question(subject) for subject in asked_about]
        replies = self._ask(self._mailbox, questions)
        for question, reply in zip(questions, replies, strict=True):
            verdict = "good" if reply.text == question.answer else "bad"
            rating = {"verdict": verdict, "trace_id": reply.id, "source": "simulated"}
            self._product.api("POST", "/feedback", rating)
        return True

    def _measure(self, candidate: str) -> dict[str, float]:
        """Measure a candidate. A reply that is neither right nor "I don't know" is made up."""
        replies = self._ask(self._test_mailbox, self._test, candidate)
        texts = [reply.text for reply in replies]
        answers = [question.answer for question in self._test]
        pairs = list(zip(texts, answers, strict=True))
        return {
            "accuracy": fmean(text == answer for text, answer in pairs),
            "made_up": fmean(text not in (answer, UNKNOWN) for text, answer in pairs),
            "turns": fmean(reply.turns for reply in replies),
        }

    def _report(self, run: dict[str, Any], release: dict[str, Any]) -> dict[str, Any]:
        self._say(f"Measuring each stage on {len(self._test)} questions about unseen mail")
        stages = {"base": run["parent"], "warm_start": run["warm_start"], "grpo": run["candidate"]}
        stages["final"] = self.champion()
        measured = {name: self._measure(name) for name in dict.fromkeys(stages.values())}

        report: dict[str, Any] = dict(self._identity)
        for metric in ("accuracy", "made_up", "turns"):
            report[metric] = {stage: measured[name][metric] for stage, name in stages.items()}
        for name in ("episodes", "dropped"):
            report[name] = sum(step["figures"].get(name, 0) for step in run["history"])
        for name in ("corrections", "flags", "supervised"):
            report[name] = run["summary"][name]
        return report | {
            "tools": "replay" if self._replay else "live",
            "candidates": stages,
            "test_messages": len(self._test),
            "label_source": "simulated",
            "promoted": release["status"] == "promoted",
            "releases": [release],
        }
