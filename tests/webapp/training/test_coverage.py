"""How much of three teams' traffic a run uses on default settings, and what it says of the rest."""

import json

import pytest

from learning.errors import UserError
from tests import templates, tiny
from tests.support import shared
from tests.tiny_agent import DROP, LOOK, TOOLS
from tests.webapp.helpers import store, trace
from webapp.onboarding.actions import start_project
from webapp.training.actions import start_run
from webapp.training.datasets import gather_datasets
from webapp.training.models import Run
from webapp.training.planning import make_plan
from webapp.training.requests import RunRequest

GOOD = {"verdict": "good", "source": "reviewer"}
BAD = {"verdict": "bad", "source": "reviewer"}


@pytest.fixture(scope="module")
def long_context_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long-context")
    return templates.save_model(folder, "qwen3", max_position_embeddings=32_000)


@pytest.fixture
def team(db, long_context_model, api_with):
    project, key = start_project(name="team", actor="test", base_model=long_context_model)
    return project, api_with(key)


def planned(project, **request):
    project.refresh_from_db()
    project.runs.update(state="cancelled")
    run = Run.claim(start_run(project=project, run_request=RunRequest(**request), actor="test").pk)
    return make_plan(run, gather_datasets(run))[0]


def latest(api):
    return api.get(f"/runs/{api.get('/runs').json()['items'][0]['number']}").json()


def shares(api):
    coverage = latest(api)["coverage"]
    return [coverage[kind]["used"] / coverage[kind]["total"] for kind in ("traces", "labels")]


def left_out(api):
    return {(row["of"], row["code"]): row["count"] for row in latest(api)["coverage"]["left_out"]}


def test_airline_conversations_and_their_verdicts_train_on_defaults(team):
    project, api = team
    records = json.loads(shared("data/tau-airline/gpt-4o-airline.json").read_text())
    traces = [
        {
            "id": f"{record['task_id']}-{record['trial']}",
            "group": str(record["task_id"]),
            "messages": record["traj"],
            "labels": [GOOD if record["reward"] else BAD],
        }
        for record in records
    ]
    store(project, *traces)
    plan = planned(project)
    assert shares(api) == [1, 1]
    assert plan.config.max_prompt_tokens > 8000
    assert not any(task.episode for task in plan.tasks)
    assert {task.reference.failed for task in plan.tasks} == {True, False}


def test_retrieval_chats_train_on_defaults_and_thumbs_do_once_they_are_switched_on(team):
    project, api = team
    for number in range(40):
        messages = [{"role": "system", "content": f"You help customer {number}."}]
        for turn in range(4):
            context = f"Passage {number}.{turn} says that the shop opens at {turn}. " * 100
            messages.append({"role": "user", "content": f"{context}\nWhen does it open?"})
            messages.append({"role": "assistant", "content": f"Shop {number} opens at {turn}."})
        label = (BAD if number % 3 else GOOD) | {"source": "user" if number % 2 else "reviewer"}
        store(project, {"messages": messages, "labels": [label], "split": "train"})
    planned(project)
    assert (shares(api), left_out(api)) == ([1, 0.5], {("labels", "user_off"): 20})
    api.post("/preferences", {"training_sources": ["reviewer", "user"]}, "PUT")
    planned(project)
    assert shares(api) == [1, 1]


def test_each_trace_and_label_is_used_or_has_its_reason(project, api):
    def train(text, *labels, **fields):
        return trace(text, "fruit", split="train", labels=list(labels), **fields)

    picture = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    store(
        project,
        train("apple", BAD, GOOD, GOOD | {"source": "judge"}, BAD | {"turn": 9}),
        train("pear", GOOD | {"evidence": True}),
        train("dog " * 600, GOOD),
        train("horse", GOOD, incomplete=True),
        train("now", GOOD),
        trace("now", "fruit", split="held-out", id="the same prompt"),
        train(picture, GOOD),
        train("here", GOOD, model="another"),
    )
    planned(project)
    assert left_out(api) == {
        ("traces", "no_reward"): 1,
        ("labels", "overruled"): 1,
        ("labels", "judge_off"): 1,
        ("labels", "no_such_turn"): 1,
        ("labels", "evidence"): 1,
        **{
            (kind, reason): 1
            for kind in ("traces", "labels")
            for reason in ("too_long", "incomplete", "guarded", "not_text")
        },
    }
    coverage = latest(api)["coverage"]
    assert (coverage["traces"], coverage["labels"]) == (
        {"total": 7, "used": 2},
        {"total": 10, "used": 2},
    )
    assert [task.prompt.query for task in planned(project, filter={"model": "another"}).tasks] == [
        "here"
    ]
    assert left_out(api) == {("traces", "filter"): 6, ("labels", "filter"): 9}


def test_a_named_limit_is_obeyed_and_the_refusal_says_what_would_fit(project, api):
    store(project, *(trace(*pair, split="train", labels=[GOOD]) for pair in tiny.questions(3)))
    with pytest.raises(
        UserError, match=r"None of the 3 prompts fits .* \(5\); the shortest has 15"
    ):
        planned(project, config={"max_prompt_tokens": 5})
    assert left_out(api) == {("traces", "too_long"): 3, ("labels", "too_long"): 3}


def test_what_the_template_forbids_is_counted_with_its_cause(db, tmp_path, api_with):
    model = templates.save_model(tmp_path, "llama3_1")
    project, key = start_project(name="llama", actor="test", base_model=model)
    for name, calls in (("one", [LOOK]), ("parallel", [LOOK, DROP])):
        written = [call.as_openai_call(str(number)) for number, call in enumerate(calls)]
        messages = [*tiny.messages(name), {"role": "assistant", "tool_calls": written}]
        store(project, {"messages": messages, "tools": TOOLS, "split": "train", "labels": [GOOD]})
    planned(project)
    api = api_with(key)
    assert left_out(api) == {("traces", "refused"): 1, ("labels", "refused"): 1}
    [notice] = [text for text in latest(api)["notices"] if "chat template" in text]
    assert "tool" in notice
