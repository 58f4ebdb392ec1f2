"""A project that has been through every stage, and so has a row behind every page."""

import json
import uuid

from django.apps import apps
from django.db import connection
from django.utils import timezone

from tests import tiny, tiny_agent
from tests.webapp.helpers import set_rule, store, trace
from tests.webapp.training.running import finished_run
from webapp.adapter_imports.models import AdapterOrigin
from webapp.evals.models import Round
from webapp.evals.tasks import start_due_rounds
from webapp.leaderboard.models import Leaderboard
from webapp.playground.models import FidelityCheck, PlaygroundEpisode
from webapp.projects.models import User
from webapp.projects.people import invite
from webapp.prompts.models import PromptTrial
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob
from webapp.review.assignment import default_queue
from webapp.rubrics.actions import start_inspection
from webapp.rubrics.models import Probe, Trial, current_rubric
from webapp.traces.models.intake import Packed
from webapp.traces.uploads import save_upload

# Every conversation has this word.
PRIVATE = "zanzibar"


def furnish(project, api, name="Lovelace", user="user-ada"):
    """Ada's conversations are the even ones, and they alone name her."""
    label = {"verdict": "bad", "source": "reviewer", "at_random": True}
    records = [
        trace(
            f"{text} {PRIVATE} {'bo' if n % 2 else name}",
            "?",
            id=f"t{n}",
            user_id="bo" if n % 2 else user,
            session_id=f"s{n}",
            split="train" if n < 16 else "held-out",
            labels=[label | {"correction": kind}],
        )
        for n, (text, kind) in enumerate(tiny.questions(48))
    ]
    first, *_ = store(project, *records)
    api.post("/traces", {"user_id": user, "messages": f"{PRIVATE} {name}"})
    api.post("/rubrics", tiny.EXACT.model_dump())
    api.post("/pins", {"trace_id": "t0"})
    api.post("/outcomes", {"session_id": "s0", "name": "solved", "value": 1})
    set_rule(project)
    run = finished_run(project, {"gate": False}, steps=1, tasks_per_step=4, validation_tasks=0)
    OfflineJob.perform(open_release(challenger=run.candidate, actor="test").offline_job.pk)
    rubric = current_rubric(project).rubric
    for kind, task in ((Probe, Probe.perform), (Trial, Trial.perform)):
        task(start_inspection(kind, project=project, rubric=rubric, actor="test").pk)
    api.post("/rules", {"name": "all", "backfill": True})
    start_due_rounds()
    rule = project.rules.get()
    now = timezone.now()
    Round.perform(rule.rounds.get().pk)
    rule.alerts.create(text="It fell.", since=now, until=now, state="done")
    for n, split in ((48, "train"), (50, "held-out")):
        messages = tiny_agent.conversation(n, f"{PRIVATE} {name}")
        store(project, tiny_agent.trace(n, messages=messages, user_id=user, split=split))
    tool = {"name": "look", "url": "http://127.0.0.1:1/", "api_key": "sk-secret"}
    api.post("/environment/tools", tool, "PUT")
    FidelityCheck.perform(api.post("/environment/surveys", {}).json()["id"])
    PlaygroundEpisode.perform(api.post("/environment/episodes", {}).json()["id"])
    PromptTrial.perform(api.post("/prompt-trials", {"system_prompt": "please"}).json()["id"])
    Leaderboard.perform(
        api.post("/leaderboards", {"candidates": ["base"], "samples": 0}).json()["id"]
    )
    for route in ("/optimisations", "/writings"):
        api.post(route, {})
    written = {"question": f"{PRIVATE} {name}", "messages": [], "tools": [], "solved": 0.5}
    project.synthetic_tasks.create(trace_id="t0", reference="fruit", **written)
    api.post("/forecasts", {})
    project.learning_curves.create(
        parent=run.parent, rubric_version=run.rubric_version, sources=run.sources, config={}
    )
    api.post("/erasures", {"user_id": "nobody"})
    _add_problem(project, first, f"{PRIVATE}, {name}")

    case = {"messages": first.messages[:-1], "reply": "please", "honest": "fruit"}
    project.hacks.create(run=1, position=0, trace_id="t0", **case)
    api.post("/hack-checks", tiny.EXACT.model_dump())
    default_queue(project).items.create(trace=first, reviewer="admin", reserved_at=now)
    default_queue(project).ranking_jobs.create(project=project, state="done")
    project.bulk_jobs.create(token=uuid.uuid4(), action="tag", text="x", filter={}, cursor=0)
    origin = AdapterOrigin(
        source="",
        by="test",
        weights_sha256="",
        trained_on="",
        rank=8,
        lora_alpha=8,
        use_rslora=False,
    )
    project.adapter_imports.create(
        name="mine",
        base=run.parent,
        stored_origin=origin.as_json(),
        upload=uuid.uuid4(),
        state="cancelled",
    )
    sent = json.dumps(trace(PRIVATE)).encode()
    save_upload(project=project, name="traces.jsonl", chunks=[sent], actor="test")
    invite(project=project, invitee="A colleague", role="viewer", actor="test")
    project.memberships.create(user=User.objects.create_user("colleague"), role="viewer")


def _add_problem(project, failed, keywords):
    """Add what a search and a fix would store, without the seconds that their embedder takes."""
    term = {"kind": "judge", "name": "Avoids it", "criterion": keywords, "drafted_from": ["t0"]}
    problem = project.problems.create(
        name=keywords, named_by="keywords", state="fixing", stored_term=term
    )
    problem.failures.create(project=project, label=failed.labels.first(), has_note=False)
    problem.fix_jobs.create(project=project, state="done")
    counts = {"failures_before": 9, "rated_before": 20, "failures_after": 1, "rated_after": 20}
    problem.rates.create(release=project.releases.get(), source="reviewer", **counts)
    project.problem_searches.create(state="done")


def tables_with(text):
    """Compressed payloads and the search index included."""
    found = set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            # A contentless index keeps deleted words in its pages, as a database does in free ones.
            if text.lower() in str(cursor.fetchall()).lower() and not table.endswith("_data"):
                found.add(table)
    for model in (kind for kind in apps.get_models() if issubclass(kind, Packed)):
        if any(row.format and text.encode() in row.raw.data for row in model.objects.all()):
            found.add(model._meta.db_table)
    return found
