"""Sends each costly input to the web app, in a process whose memory and CPU time are capped.

`test_costly_inputs.py` runs this. It prints what became of each input, as one line of JSON.
"""

import gzip
import io
import json
import resource
import sys
import time
import zlib

import httpx
import psutil

from tests.schemas import doubling_references
from tests.support import serving
from webapp.asgi import create_app

MEGABYTE = 1 << 20
HEADROOM = 400 * MEGABYTE
CPU_SECONDS = 120
GATEWAY = "/v1/chat/completions"
WEBHOOK = "/api/v1/traces"
FEEDBACK = "/api/v1/feedback"
QUESTION = {"role": "user", "content": "Where is it?"}
ANSWER = {"role": "assistant", "content": "It ships today."}


def empty_objects(count):
    return b"[" + b"{}," * (count - 1) + b"{}]"


def tool_use(result):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": result}}
    return [
        QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
        ANSWER,
    ]


def resident_bytes():
    """Count the processes that store large requests too."""
    web = psutil.Process()
    return sum(process.memory_info().rss for process in [web, *web.children()])


class Sender:
    def __init__(self, client, project):
        self.client = client
        self.project = project
        self.outcomes = {}

    def note(self, name, send, times=1):
        before = resident_bytes()
        started = time.process_time()
        for _ in range(times):
            reply = send()
        self.outcomes[name] = {
            "status": reply.status_code,
            "text": reply.text if len(reply.text) < 50_000 else "",
            "bytes": len(reply.content),
            "kept_megabytes": (resident_bytes() - before) // MEGABYTE,
        }
        # If a cap ends this process, these lines show how far it came.
        print(f"{name}: {time.process_time() - started:.2f} s of CPU", file=sys.stderr, flush=True)

    def post(self, name, path, body, times=1, **headers):
        headers = {"Content-Type": "application/json"} | headers

        def send():
            return self.client.post(path, content=io.BytesIO(body), headers=headers)

        self.note(name, send, times)

    def show(self, name, messages, **fields):
        record = {"id": name, "messages": messages, **fields}
        assert self.client.post(WEBHOOK, json=record).json()["accepted"] == 1
        pk = self.project.traces.get(external_id=name).pk
        self.note(name, lambda: self.client.get(f"/p/shop/traces/{pk}/"))

    def load_rubric(self, name, text):
        form = {"csrfmiddlewaretoken": "x" * 32, "form-TOTAL_FORMS": 0, "form-INITIAL_FORMS": 0}
        files = {"file": ("rubric.yaml", text)}
        self.note(name, lambda: self.client.post("/p/shop/rubric/load/", data=form, files=files))


def send_expanding_bodies(sender):
    bomb = gzip.compress(b" " * MEGABYTE) * 100
    routes = [("gateway", GATEWAY, 4), ("webhook", WEBHOOK, 15), ("OTLP", "/v1/traces", 4)]
    for name, path, times in routes:
        sender.post(f"gzip to {name}", path, bomb, times=times, **{"Content-Encoding": "gzip"})
    deflated = zlib.compress(b" " * (65 * MEGABYTE), 1)
    sender.post("deflate", WEBHOOK, deflated, times=4, **{"Content-Encoding": "deflate"})

    rubbish = gzip.compress(b"x" * MEGABYTE) * 40
    for name, path in {"gateway": GATEWAY, "webhook": WEBHOOK, "OTLP": "/v1/logs"}.items():
        sender.post(f"rubbish to {name}", path, rubbish, times=5, **{"Content-Encoding": "gzip"})


def send_many_values(sender):
    head = b'{"model": "shop", "messages": %b, "extra": ' % json.dumps([QUESTION, ANSWER]).encode()
    body = head + empty_objects(4_000_000) + b"}"
    routes = {
        "gateway": GATEWAY,
        "OTLP": "/v1/traces",
        "feedback": FEEDBACK,
        "comparisons": "/api/v1/comparisons",
        "rubrics": "/api/v1/rubrics",
        "webhook": WEBHOOK,
    }
    for name, path in routes.items():
        sender.post(f"objects to {name}", path, body)
    good = json.dumps({"messages": [QUESTION, ANSWER]}).encode()
    sender.post("objects in an array", WEBHOOK, b"[%b, %b]" % (body, good))
    sender.post("bad messages", WEBHOOK, b'{"messages": %b}' % empty_objects(450_000))
    sender.post("bad terms", "/api/v1/rubrics", b'{"terms": %b}' % empty_objects(120_000))

    # These lengths are 8,000,005 and 8,000,000, before four million empty spans.
    spans = b"\x0a\x85\xa4\xe8\x03\x12\x80\xa4\xe8\x03" + b"\x12\x00" * 4_000_000
    sender.post("empty spans", "/v1/traces", spans, **{"Content-Type": "application/x-protobuf"})


def show_conversations(sender):
    table = "|a" * 300 + "|\n" + "|-" * 300 + "|\n" + "a\n" * 220 + "\n"
    replies = {
        "wide tables": table * 4,
        "brackets": "[" * 49_000,
        "nested quotes": ">" * 90 + "a\n" + "b\n" * 20_000,
    }
    for name, reply in replies.items():
        sender.show(name, [QUESTION, ANSWER | {"content": reply}])
    small_table = "|a" * 100 + "|\n" + "|-" * 100 + "|\n" + "a\n" * 100
    sender.show("many tables", [QUESTION, ANSWER | {"content": small_table}] * 100)

    sender.show("deep result", tool_use("[" * 500 + "0," * 25_000 + "0" + "]" * 500))
    deep_metadata = json.loads('{"a": ' + "[" * 60 + "0," * 25_000 + "0" + "]" * 60 + "}")
    sender.show("deep metadata", [QUESTION, ANSWER], metadata=deep_metadata)
    sender.show("5,000 messages", [QUESTION, ANSWER] * 2500)
    many_calls = tool_use("{}")[1]["tool_calls"] * 20_000
    sender.show("20,000 calls", [QUESTION, {"role": "assistant", "tool_calls": many_calls}])


def send_feedback_and_costs(sender):
    feedback = {"trace_id": "any", "verdict": "bad", "note": "x" * (40 * MEGABYTE)}
    sender.post("long note", FEEDBACK, json.dumps(feedback).encode(), times=5)

    usage = {"cost": 10**400, "prompt_tokens": 10**400}
    sender.show("huge cost", [QUESTION, ANSWER], calls=[{"turn": 1, "usage": usage}])
    sender.note("overview", lambda: sender.client.get("/p/shop/overview/"))


def send_long_texts(sender):
    text = "x" * (40 * MEGABYTE)
    term = {"kind": "judge", "name": "Polite", "criterion": text}
    sender.post("long criterion", "/api/v1/rubrics", json.dumps({"terms": [term]}).encode())
    pin = {"trace_id": "huge cost", "expected": text}
    sender.post("long pin", "/api/v1/pins", json.dumps(pin).encode())
    sender.post("long name", "/api/v1/outcomes", json.dumps({"name": text}).encode())
    sender.post("long id", FEEDBACK, json.dumps({"trace_id": text, "verdict": "bad"}).encode())
    comparison = {"messages": [QUESTION], "first": text[: 4 * MEGABYTE], "second": "No."}
    sender.post("long comparison", "/api/v1/comparisons", json.dumps(comparison).encode())
    sender.note("compared text", lambda: sender.client.get("/p/shop/review/compare/"))
    call = {"model": text, "messages": [QUESTION]}
    sender.post("long model", GATEWAY, json.dumps(call).encode())
    sender.show("long reply", [QUESTION, ANSWER | {"content": "a b " * MEGABYTE}])


def send_rubrics(sender):
    term = {"kind": "check", "name": "Fits", "check": "json_schema"}
    rubric = {"terms": [term | {"json_schema": doubling_references(40)}]}
    sender.post("doubling references", "/api/v1/rubrics", json.dumps(rubric).encode())
    sender.load_rubric("open brackets", "[" * 10_000)
    sender.load_rubric("long list", "[" + "a," * 500_000 + "]")
    sender.load_rubric("base 60", "1:" * 500_000 + "1")


def main():
    app = create_app()
    from django.test import Client

    from webapp.onboarding.actions import start_project
    from webapp.projects.models import User

    project, key = start_project(name="shop", actor="test")
    browser = Client()
    browser.force_login(User.objects.create_superuser("admin"))
    cookies = {"sessionid": browser.cookies["sessionid"].value, "csrftoken": "x" * 32}
    headers = {"Authorization": f"Bearer {key}"}

    with (
        serving(app) as url,
        httpx.Client(base_url=url, headers=headers, cookies=cookies, timeout=None) as client,
    ):
        client.get("/p/shop/rubric/").raise_for_status()
        # This starts the process that large requests go to.
        assert client.post(WEBHOOK, content=b" " * MEGABYTE).status_code == 400
        for process in [psutil.Process(), *psutil.Process().children()]:
            cap = process.memory_info().data + HEADROOM
            process.rlimit(resource.RLIMIT_DATA, (cap, cap))
            process.rlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

        sender = Sender(client, project)
        send_expanding_bodies(sender)
        send_many_values(sender)
        show_conversations(sender)
        send_feedback_and_costs(sender)
        send_long_texts(sender)
        send_rubrics(sender)
    print(json.dumps(sender.outcomes))


if __name__ == "__main__":
    main()
