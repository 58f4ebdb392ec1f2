"""Uses every feature of a running release over HTTP, so that each route has something to show.

It starts from the project `shop` of the upgrade test, which has two adapters, a live release and a
run that is paused for a hack.
"""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.compatibility.installation import COMMAND, MODEL, UPGRADE_ARCHIVE, unpack
from tests.compatibility.provider import provider
from tests.support import wait_for

KINDS = {"apple": "fruit", "dog": "animal", "pear": "fruit", "horse": "animal"}
FILLERS = ["please", "today", "really", "just", "now", "again", "here", "maybe"]
EXACT = {"kind": "reference", "name": "Right", "match": "exact"}
SHORT = {"kind": "check", "name": "Short", "check": "max_words", "limit": 3, "role": "penalty"}
JUDGED = {"kind": "judge", "name": "A kind", "criterion": "It names a kind.", "role": "audit"}
RULE = {"max_latency_ratio": None, "shadow_requests": 4, "holdback_percent": 50}


def question(number):
    """Return the messages of a question, and its right answer."""
    fillers = list(itertools.product(FILLERS, repeat=3))[number]
    word = list(KINDS)[number % len(KINDS)]
    messages = [
        {"role": "system", "content": "name the kind"},
        {"role": "user", "content": " ".join([*fillers, word])},
    ]
    return messages, KINDS[word]


def corrected_trace(number):
    messages, kind = question(number)
    label = {"verdict": "bad", "correction": kind, "source": "reviewer", "at_random": True}
    return {
        "id": f"corrected-{number}",
        "messages": [*messages, {"role": "assistant", "content": "stone"}],
        "labels": [label | {"note": "A stone is no kind.", "reason": "wrong", "author": "desk"}],
        "split": ["train", "held-out", "validation"][number % 3],
        "user_id": f"user-{number}",
        "session_id": f"session-{number}",
        "model": "wrong",
        "tags": ["kinds"],
        "metadata": {"plan": {"name": "free", "seats": 2}},
        "scores": {"helpful": 0.25},
        # An online eval reports on the last 30 days, which must not become empty as time passes.
        "timestamp": f"2200-01-01T00:{number // 60:02}:{number % 60:02}Z",
    }


def comparison(number):
    votes = [
        {"voter": "first reviewer", "choice": ["first", "second"][number % 2]},
        {"voter": "second reviewer", "choice": ["first", "second", "tie"][number % 3]},
    ]
    replies = {"first": "fruit", "second": "animal", "first_by": "base", "second_by": "run-1"}
    return {"messages": question(number)[0], "votes": votes} | replies


class Project:
    def __init__(self, url, name, key):
        self.name = name
        headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
        self.client = httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False)

    def send(self, method, route, body=None):
        """Send a request, and send it again for as long as the database is busy."""
        while True:
            response = self.client.request(method, f"/api/v1/{route}", json=body)
            if "database is busy" not in response.text:
                break
        assert response.is_success, f"{method} {route}: {response.text}"
        return response.json()

    def get(self, route):
        return self.send("GET", route)

    def run_job(self, route, body):
        route = f"{route}/{self.send('POST', route, body)['id']}"
        wait_for(lambda: self.get(route)["state"] not in ("queued", "running"), 600)
        assert self.get(route)["state"] == "done", self.get(route)

    def wait_for_release(self, status):
        wait_for(lambda: self.get("releases/1")["status"] != "offline", 600)
        assert self.get("releases/1")["status"] == status, self.get("releases/1")

    def chat(self, number):
        """Ask a question through the gateway, and rate the reply as a user would."""
        messages, kind = question(number)
        request = {"model": self.name, "messages": messages, "user": f"caller-{number}"}
        reply = self.client.post("/v1/chat/completions", json=request).raise_for_status().json()
        verdict = "good" if reply["choices"][0]["message"]["content"] == kind else "bad"
        self.send("POST", "feedback", {"trace_id": reply["id"], "verdict": verdict})


def furnish_shop(shop):
    for number in range(6):
        recorded = shop.get(f"traces/box-{number}")
        recorded["messages"][1]["content"] += " again"
        trace = {key: recorded[key] for key in ("messages", "tools")}
        label = {"verdict": "good", "source": "reviewer", "at_random": True}
        shop.send("POST", "traces", trace | {"split": "held-out", "labels": [label]})
    shop.send("POST", "comparisons", [comparison(number) for number in range(24)])
    shop.run_job("environment/surveys", {})
    shop.run_job("environment/episodes", {"trace_id": "box-0", "candidate": "base"})
    shop.run_job("leaderboards", {"candidates": ["base", "run-1"], "samples": 2, "hourly_price": 1})


def start_shadow_stage(project, provider_url):
    project.send("POST", "traces", [corrected_trace(number) for number in range(120)])
    project.send("POST", "rubrics", {"terms": [EXACT, SHORT, JUDGED]})
    for model in ("wrong", "right", "coin", "needs-asking"):
        candidate = {"name": model, "model": model, "url": provider_url}
        project.send("POST", "candidates", candidate | {"input_price": 1, "output_price": 2})
    project.send("PUT", "champion", {"candidate": "wrong"})
    project.send("PUT", "preferences", {"release_rule": RULE})
    project.send("POST", "pins", {"trace_id": "corrected-0"})
    project.send("POST", "releases", {"challenger": "right"})
    project.wait_for_release("shadow")
    for number in range(200, 208):
        project.chat(number)
    wait_for(lambda: project.send("POST", "releases/1/check")["shadow"])


def furnish_studies(project, provider_url):
    """Leave a release in its shadow stage, an online eval, prompt studies and synthetic tasks."""
    start_shadow_stage(project, provider_url)
    project.send("POST", "rules", {"name": "All", "filter": {"tag": ["kinds"]}, "backfill": True})
    project.send("POST", "variants", {"candidate": "coin", "selection": {"method": "majority"}})
    project.run_job("forecasts", {})
    project.run_job("prompt-trials", {"candidate": "needs-asking", "system_prompt": "please"})
    project.run_job("optimisations", {"candidate": "needs-asking", "budget": 200})
    project.run_job("writings", {"candidate": "coin", "count": 2})
    project.run_job("leaderboards", {"candidates": ["wrong", "right", "coin"], "samples": 2})
    project.send("PUT", "schedule", {"cron": "0 3 1 1 *", "time_zone": "Europe/Paris"})
    project.run_job("erasures", {"user_id": "user-119"})
    wait_for(lambda: project.get("rules")["items"][0]["last_30_days"]["judged"])


def furnish_gate(project, provider_url):
    """Leave a release that has passed its live test, and waits for approval."""
    start_shadow_stage(project, provider_url)
    project.send("POST", "releases/1/live")
    for number in range(208, 500):
        project.chat(number)
        if project.send("POST", "releases/1/check")["status"] != "live":
            break
    project.wait_for_release("passed")


def furnish_own_loop(project):
    """Leave a run that waits for episodes, and return the ids of two replies that it sampled."""
    project.send("POST", "rubrics", {"terms": [EXACT]})
    config = {"steps": 4, "max_new_tokens": 3, "rank": 2}
    project.send("POST", "runs", {"own_loop": True, "gate": False, "config": config})
    wait_for(lambda: project.get("runs/1")["stage"] == "grpo", 600)
    request = {"model": "policy", "messages": question(0)[0]}
    return [project.send("POST", "runs/1/v1/chat/completions", request)["id"] for _ in range(2)]


def furnish(installation):
    """Fill the data folder, and return what a later client must know about it."""
    unpack(UPGRADE_ARCHIVE, installation.folder, "home", MODEL, "api.json")
    headers = json.loads((installation.folder / "api.json").read_text())["headers"]
    keys = {"shop": headers["Authorization"].removeprefix("Bearer ")}
    for name in ("studies", "gate", "loop"):
        created = installation.python(*COMMAND, "project", "create", name, "--json")
        keys[name] = json.loads(created)["api_key"]

    with provider() as provider_url:
        installation.environment["TRACEWHEEL_JUDGE_URL"] = provider_url
        installation.environment["TRACEWHEEL_JUDGE_MODEL"] = "judge"
        with installation.serving("up") as url, ThreadPoolExecutor() as pool:
            projects = {name: Project(url, name, key) for name, key in keys.items()}
            # The built-in server starts after the web app does.
            wait_for(lambda: is_served(projects["shop"]), 600)
            furnish_shop(projects["shop"])
            completions = pool.submit(furnish_own_loop, projects["loop"])
            others = [
                pool.submit(furnish_studies, projects["studies"], provider_url),
                pool.submit(furnish_gate, projects["gate"], provider_url),
            ]
            for other in others:
                other.result()
            return {"keys": keys, "completions": completions.result()}


def is_served(project):
    request = {"model": project.name, "messages": question(0)[0], "max_tokens": 1}
    headers = {"X-Tracewheel-Candidate": "base"}
    return project.client.post("/v1/chat/completions", json=request, headers=headers).is_success
