import pytest

from tests import tiny
from tests.webapp.helpers import go_live, store
from tests.webapp.pages import text_of_page
from tests.webapp.privacy.erasing import erased
from tests.webapp.training.running import claimed_run
from webapp.datasets.gathering import gather
from webapp.deployments.serving import ServedCandidate
from webapp.evals.evaluator import Evaluator
from webapp.leaderboard.models import Leaderboard
from webapp.prompts.models import Optimisation
from webapp.releases.status import Status
from webapp.traces.models import Split
from webapp.training.datasets import gather_datasets

APP = "name the kind. User: {{user}}\nContext: {{context}}"


def request_of(number, text, prompt=APP):
    filled = prompt.replace("{{user}}", f"u{number}").replace("{{context}}", f"c{number}")
    return [{"role": "system", "content": filled}, {"role": "user", "content": text}]


def store_traffic(project, prompt=APP, start=0):
    splits = ["train"] * 20 + ["validation"] * 10 + ["held-out"] * 20
    records = []
    for number, (text, kind) in enumerate(tiny.questions(50, start)):
        messages = [*request_of(number, text, prompt), {"role": "assistant", "content": "?"}]
        label = {"verdict": "bad", "source": "reviewer", "correction": kind}
        records.append({"messages": messages, "split": splits[number], "labels": [label]})
    store(project, *records)


@pytest.fixture
def traffic(project, api, provider):
    store_traffic(project)
    api.post("/rubrics", tiny.EXACT.model_dump())
    return project


def test_the_trainer_the_gate_and_the_gateway_fill_a_prompt_alike(traffic, api, provider):
    assert api.get("/app-prompt").json()["app_prompt"] == APP
    edit = "think of {{context}} for {{user}}"
    added = api.post("/variants", {"candidate": "paid", "system_prompt": edit}).json()
    assert added["prompt_variables"] == ["context", "user"]
    go_live(traffic, "prompt-1", Status.PROMOTED)
    champion = traffic.candidates.get(name="prompt-1")
    questions = list(enumerate(text for text, _ in tiny.questions(20)))

    served = ServedCandidate.of(champion)
    by_gateway = [served.request({"messages": request_of(*pair)})["messages"] for pair in questions]
    by_trainer = [
        task.prompt.messages for task in gather_datasets(claimed_run(traffic)).train.tasks
    ]
    Evaluator(traffic).attempts(champion, gather(traffic, Split.TRAIN).tasks)
    by_gate = [request["messages"] for request in provider.requests]

    expected = sorted((request_of(*pair, edit) for pair in questions), key=str)
    for requests in (by_gateway, by_trainer, by_gate):
        assert sorted(requests, key=str) == expected


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"system_prompt": "{{user}} {{contxt}}"}, "no variable {{contxt}}. It has {{user}}, {{co"),
        ({"system_prompt": "{{user}}" * 5}, "at most 4 times"),
        ({"system_prompt": "{{a}}", "app_prompt": "{{a}}{{b}}"}, "fixed text between them"),
    ],
)
def test_a_template_that_cannot_be_filled_is_refused(traffic, api, fields, error):
    assert error in api.post("/variants", fields).json()["error"]


def test_an_optimised_prompt_keeps_the_variables_that_its_writer_drops(traffic, api, judge):
    judge.answer = lambda data: "```\nthink, {{user}} {{invented}}\n```"
    job = api.post("/optimisations", {"candidate": "paid", "budget": 60}).json()
    Optimisation.perform(job["id"])
    found = traffic.candidates.get(name="prompt-1")
    assert found.system_prompt == "think, {{user}} <invented>\n\ncontext: {{context}}"
    assert found.app_prompt == APP
    assert "{{user}}, {{context}}. Keep each" in judge.requests[0].body.decode()


def test_a_prompt_is_saved_then_compared_and_only_then_sent(traffic, signed_in, api):
    admin = signed_in("admin")
    form = admin.get("/p/shop/prompts/?candidate=paid").context["prompt_form"].initial
    assert (form["candidate"], form["system_prompt"]) == ("paid", APP)

    edit = {"candidate": "paid", "system_prompt": "think, {{user}}", "app_prompt": APP}
    assert "would lose {{context}}" in admin.post("/p/shop/prompts/save/", edit).text
    wrong_app = edit | {"app_prompt": "Hello {{user}}"}
    assert "No recent trace fits" in admin.post("/p/shop/prompts/save/", wrong_app).text
    board = admin.post("/p/shop/prompts/save/", edit | {"drops_variables": "on"}, follow=True)
    assert board.context["form"].initial["candidates"] == ["base", "prompt-1"]
    assert not traffic.releases.exists()

    based_on_it = admin.get("/p/shop/prompts/?candidate=prompt-1").context["prompt_form"]
    assert based_on_it.initial["system_prompt"] == "think, {{user}}"

    compared = api.post("/leaderboards", {"candidates": ["prompt-1"], "samples": 0}).json()
    Leaderboard.perform(compared["id"])
    page = text_of_page(admin.get("/p/shop/leaderboard/"))
    assert "<strong>100%</strong>" in page
    assert 'data-confirm="Send prompt-1 to the gate' in page
    assert "pass@0" not in page


def test_pages_say_when_the_apps_prompt_no_longer_fits_the_champions(traffic, api, signed_in):
    api.post("/variants", {"system_prompt": "think, {{user}}"})
    go_live(traffic, "prompt-1", Status.PROMOTED)
    admin = signed_in("admin")
    assert "does not apply" not in admin.get("/p/shop/releases/").text

    traffic.traces.update(split=Split.VALIDATION)
    store_traffic(traffic, "Sort it. User: {{user}}", start=100)
    for page in ("releases", "prompts"):
        text = text_of_page(admin.get(f"/p/shop/{page}/"))
        assert "The prompt of prompt-1 does not apply to 20 of 20 recent traces" in text
    assert api.get("/app-prompt").json()["app_prompt"] == "Sort it. User: {{user}}"


def test_erasure_reaches_a_user_whose_id_looked_like_fixed_text(project, api):
    user = "ada@example.org"
    prompt = APP.replace("{{user}}", user)
    reply = {"role": "assistant", "content": "?"}
    for number, (text, _) in enumerate(tiny.questions(5)):
        messages = [*request_of(number, text, prompt), reply]
        store(project, {"messages": messages, "split": "train", "user_id": user})
    assert api.get("/app-prompt").json()["app_prompt"] == prompt
    api.post("/variants", {"system_prompt": "think of {{context}}"})
    api.post("/prompt-trials", {"system_prompt": f"{prompt} Think."})

    assert erased(api, user)["adapters"] == ["prompt-1"]
    [stored] = project.prompttrials.values_list("prompt", "app_prompt")
    assert user not in str(stored)
