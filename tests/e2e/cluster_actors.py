"""Those outside a cluster: its judge, an app with its users, and the admin."""

import gzip
import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx

from tests import tiny
from tests.e2e.cluster import WEBS
from tests.stand_in import for_groups_too
from tests.support import wait_for
from tests.webapp.helpers import trace

ASKED = {"messages": tiny.messages("just now dog here"), "max_tokens": 2, "temperature": 0}


class Judge:
    """Holds each call until it is let through, so a run advances only when the test wants it to."""

    def __init__(self):
        self.waiting = []
        self.holds = False

    def answer(self, data):
        may_answer = threading.Event()
        self.waiting.append(may_answer)
        if self.holds:
            may_answer.wait()
        return for_groups_too(lambda _: {"choice": "good"})(data)

    def let_through(self):
        while self.waiting:
            self.waiting.pop().set()

    def open(self):
        self.holds = False
        self.let_through()


class Users:
    """An app that takes the web processes in turn, and remembers all that was acknowledged."""

    def __init__(self, cluster):
        self._app = cluster.app
        self._urls = itertools.cycle(cluster.urls)
        self._clients = []
        self.traces = []
        self.labels = []
        self.calls = []

    def api(self, method, route, body=None):
        """Try again while a part is away, as a sender does."""

        def attempt():
            with suppress(httpx.TransportError):
                reply = self._app.request(method, f"{next(self._urls)}/api/v1/{route}", json=body)
                assert reply.is_success or reply.status_code == 503, (route, reply.text)
                return reply.is_success and reply

        return wait_for(attempt).json()

    def send(self, records):
        self.api("POST", "traces", records)
        self.traces += [record["id"] for record in records]

    def rate(self, trace_id, verdict):
        self.api("POST", "feedback", {"trace_id": trace_id, "verdict": verdict})
        self.labels.append(trace_id)

    def ask(self, **fields):
        """Call the gateway. A web process that is alive must answer, whatever else is away."""

        def attempt():
            with suppress(httpx.TransportError):
                url = f"{next(self._urls)}/v1/chat/completions"
                return self._app.post(url, json=ASKED | {"model": "shop"} | fields)

        reply = wait_for(attempt)
        assert reply.is_success, reply.text
        return reply.json()["id"], reply.json()["choices"][0]["message"]["content"]

    def answers(self):
        """Return what the gateway says to several users, through both web processes."""
        return {self.ask(user=f"reader-{number}")[1] for number in range(8)}

    @contextmanager
    def in_background(self):
        stop = threading.Event()

        def send_traces():
            while not stop.wait(1):
                name = f"sent-{len(self.labels)}"
                self.send([trace(f"Where is {name}?", id=name, split="train")])
                self.rate(name, "good")

        def call_the_gateway():
            while not stop.wait(1):
                self.calls.append(self.ask()[0])

        with ThreadPoolExecutor() as pool:
            self._clients = [pool.submit(send_traces), pool.submit(call_the_gateway)]
            try:
                yield
            finally:
                stop.set()
        self._check_clients()

    def wait_for_more(self, *acknowledged):
        for ids in acknowledged:
            wanted = len(ids) + 2
            wait_for(lambda ids=ids, wanted=wanted: self._check_clients() or len(ids) >= wanted)

    def _check_clients(self):
        for client in self._clients:
            if client.done():
                client.result()


class Admin:
    """The admin's browser, whose requests may each reach either web process."""

    def __init__(self, cluster):
        self._urls = itertools.cycle(cluster.urls)
        self._cookies = {"csrftoken": "x" * 32}
        link = re.search(r"/setup/\S+", cluster.parts[WEBS[1]].log.read_text())[0]
        reply = self._post(link, data={"username": "ada", "password": "correct horse"})
        self._cookies["sessionid"] = reply.cookies["sessionid"]

    def upload(self, records):
        lines = "\n".join(map(json.dumps, records)).encode()
        return self._post("/p/shop/imports/", files={"file": ("a.jsonl.gz", gzip.compress(lines))})

    def start_import(self, upload):
        assert self._post(upload.headers["Location"]).status_code == 302

    def _post(self, route, **content):
        # httpx would not send a secure cookie over plain HTTP.
        cookies = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        headers = {"Cookie": cookies, "X-CSRFToken": self._cookies["csrftoken"]}
        return httpx.post(next(self._urls) + route, headers=headers, timeout=120, **content)
