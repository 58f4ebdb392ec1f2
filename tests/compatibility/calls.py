"""The requests that both releases answer: first reads of the stored data, and then writes."""

import io
import json
import re
import zipfile

from tests.compatibility.furnish import (
    EXACT,
    JUDGED,
    RULE,
    SHORT,
    Project,
    comparison,
    corrected_trace,
    question,
)
from tests.compatibility.probe import EXPORT_FORMATS

LISTS = [
    *("preferences", "privacy", "candidates", "deployments", "environment", "rubrics", "rules"),
    *("runs", "releases", "pins", "schedule", "agreement", "synthetic-tasks", "traces?limit=12"),
]
READS = {
    "shop": [
        *LISTS,
        *("runs/1", "runs/2", "runs/1/steps/1", "runs/2/steps/1", "releases/1", "rubrics/1"),
        *("environment/surveys/1", "environment/episodes/1", "traces/box-0"),
        *("leaderboards/1", "candidates/run-1/adapter", "runs/99"),
        *("traces?q=pear&split=held-out", "traces?adapter=run-1", "traces?release=1&label=bad"),
        *(f"export?format={form}" for form in EXPORT_FORMATS),
    ],
    "studies": [
        *LISTS,
        *("releases/1", "rubrics/2", "prompt-trials/1", "optimisations/1", "writings/1"),
        *("leaderboards/2", "erasures/1", "forecasts/1", "traces?limit=0"),
        "traces?tag=kinds&metadata=plan.name=free&score=helpful&score_max=0.5&user=user-3",
        "traces?model=wrong&source=reviewer&session=session-4&since=2200-01-01&until=2200-01-02",
    ],
    "gate": ["releases", "releases/1"],
    "loop": ["runs", "runs/1"],
}


def body_of(response):
    media_type = response.headers.get("content-type", "")
    if media_type.startswith("application/json") and "content-disposition" not in response.headers:
        return response.json()
    if "zip" in media_type:
        archive = zipfile.ZipFile(io.BytesIO(response.content))
        return {member.filename: member.CRC for member in archive.infolist()}
    if media_type.startswith("text/event-stream"):
        events = re.findall(r"^data: (.*)", response.text, re.MULTILINE)
        return [event if event == "[DONE]" else json.loads(event) for event in events]
    if response.url.path == "/metrics":
        return dict(re.findall(r"^# TYPE (tracewheel_\w+) (\w+)", response.text, re.MULTILINE))
    return {"output": response.text}


class Caller:
    """Calls the routes with one project's key, and keeps each answer in `answers`."""

    def __init__(self, project, answers):
        self.project = project
        self.answers = answers

    def __call__(self, method, route, body=None):
        path = route if route.startswith("/") else f"/api/v1/{route}"
        response = self.project.client.request(method, path, json=body)
        answer = {
            "status": response.status_code,
            "media type": response.headers.get("content-type", "").split(";")[0],
            "body": body_of(response),
        }
        name = f"{method} {path} in {self.project.name}"
        while name in self.answers:
            name += ", again"
        self.answers[name] = answer
        return answer["body"]


def read(projects):
    answers = {}
    for name, routes in READS.items():
        call = Caller(projects[name], answers)
        for route in routes:
            body = call("GET", route)
            if route == "releases/1" and body.get("outlook") and "days" in body["outlook"]:
                body["outlook"]["days"] = "This depends on the day of the test."
    for path in ("/healthz", "/livez", "/readyz", "/metrics", "/v1/models", "/v1/models/shop"):
        Caller(projects["shop"], answers)("GET", path)
    return answers


def send_traffic(call, provider_url):
    call("POST", "traces", [corrected_trace(300), {"messages": "not a list"}])
    call("POST", "traces/", corrected_trace(301))
    for path in ("/v1/traces", "/v1/traces/"):
        call("POST", path, {"resourceSpans": []})
    for path in ("/v1/logs", "/v1/logs/"):
        call("POST", path, {"resourceLogs": []})
    call("POST", "feedback", {"trace_id": "corrected-300", "verdict": "good"})
    call("POST", "outcomes", {"session_id": "session-300", "name": "solved"})
    call("POST", "comparisons", comparison(0))

    call("POST", "candidates", {"name": "today", "model": "right", "url": provider_url})
    call("PUT", "champion", {"candidate": "today"})
    request = {"model": call.project.name, "messages": question(0)[0]}
    # The gateway's routing table lags behind, but this header makes it ask the database.
    call.project.client.headers["X-Tracewheel-Candidate"] = "today"
    call("POST", "/v1/chat/completions", request)
    call("POST", "/v1/chat/completions", request | {"stream": True})
    call("POST", "/v1/chat/completions", request | {"model": "another"})


def change_settings(call, provider_url):
    call("PUT", "preferences", {"release_rule": RULE, "training_sources": ["reviewer", "user"]})
    call("PUT", "privacy", {"retention_days": 30})
    call("PUT", "promotion", {"paused": True})
    call("PUT", "fallback", {"candidate": "coin"})
    call("PUT", "candidates/coin/prices", {"input_price": 0.5, "output_price": 1.5})
    call("PUT", "environment", {"max_turns": 4})
    call("PUT", "environment/tools", {"name": "look", "read_only": True})
    call("PUT", "schedule", {"every_minutes": 60, "window_start": "01:00", "window_end": "05:00"})
    deployment = call.project.get("deployments")["items"][0]["id"]
    replica = call("POST", f"deployments/{deployment}/replicas", {"url": provider_url})
    call("DELETE", f"replicas/{replica.get('id')}")
    pin = call("POST", "pins", {"trace_id": "corrected-3"})
    call("DELETE", f"pins/{pin.get('id')}")
    call("POST", "rubrics", {"terms": [EXACT, JUDGED]})
    call("POST", "rules", {"name": "Half", "sample_percent": 50})
    call("POST", "variants", {"system_prompt": "Be brief.", "selection": {"method": "majority"}})
    call("PUT", "synthetic-tasks/1", {"verdict": "accepted", "reference": "animal"})


def start_jobs(call):
    """No worker runs, so each job stays in its queue."""
    call("POST", "environment/surveys", {})
    call("POST", "environment/episodes", {})
    call("POST", "prompt-trials", {"system_prompt": "please"})
    call("POST", "optimisations", {})
    call("POST", "writings", {})
    call("POST", "leaderboards", {"candidates": ["base"]})
    call("POST", "erasures", {"user_id": "early-1"})


def steer_runs(shop, loop, completions):
    shop("POST", "runs/2/confirm-hack", {"honest": {"0": "fruit"}})
    shop("POST", "rubrics", {"terms": [EXACT, SHORT]})
    shop("GET", "rubrics/4")
    shop("POST", "runs/2/restart", {})
    shop("POST", "runs/3/cancel")
    # The restart used up the only paused run, so only this route's refusal is compared.
    shop("POST", "runs/3/resume")

    # Sampling needs a trainer, so only this route's refusal is compared.
    request = {"model": "policy", "messages": question(0)[0], "stream": True}
    loop("POST", "runs/1/v1/chat/completions", request)
    episodes = [
        {"completions": [name], "reward": reward} for reward, name in enumerate(completions)
    ]
    loop("POST", "runs/1/groups", {"groups": [{"episodes": episodes}]})
    loop("POST", "runs/1/finish")
    loop("POST", "runs/1/cancel")


def steer_releases(studies, gate):
    studies("POST", "releases/1/check")
    studies("POST", "releases/1/live")
    studies("POST", "releases/1/check")
    studies("POST", "releases/1/stop")
    studies("POST", "releases", {"challenger": "coin"})
    studies("POST", "releases/2/override", {"to": "promoted", "reason": "We like it."})
    studies("POST", "runs", {"teacher": {"model": "wrong", "keep": "all"}, "config": {"rank": 2}})
    gate("POST", "releases/1/promote")
    gate("POST", "releases/1/check")
    gate("POST", "releases/1/rollback")


def write(projects, completions, provider_url):
    answers = {}
    callers = {name: Caller(project, answers) for name, project in projects.items()}
    steer_runs(callers["shop"], callers["loop"], completions)
    steer_releases(callers["studies"], callers["gate"])
    send_traffic(callers["loop"], provider_url)
    change_settings(callers["studies"], provider_url)
    start_jobs(callers["shop"])
    callers["gate"]("POST", "forecasts", {})
    return answers


def call_everything(url, known, provider_url):
    projects = {name: Project(url, name, key) for name, key in known["keys"].items()}
    return {
        "openapi": projects["shop"].get("openapi.json"),
        "reads": read(projects),
        "writes": write(projects, known["completions"], provider_url),
    }
