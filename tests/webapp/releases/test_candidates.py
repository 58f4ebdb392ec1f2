"""Mistyped models: what they cannot harm, and how they are corrected or removed."""

import pytest
from starlette.responses import JSONResponse

from tests.stand_in import stand_in
from tests.webapp.helpers import candidate, go_live, store_corrected
from tests.webapp.pages import text_of_page
from tests.webapp.training.running import claimed_run
from webapp.deployments.models import BuiltinServer, champion_of, trainable_of
from webapp.deployments.reconciler import reconcile
from webapp.releases.actions import open_release
from webapp.releases.status import Status
from webapp.releases.wanted import wanted_candidates


@pytest.fixture
def provider():
    def answer(request):
        if request["model"] == "gpt-4.1":
            return "OK"
        return JSONResponse({"error": {"message": "The model does not exist."}}, 404)

    with stand_in(answer) as server:
        yield server


def test_a_providers_typo_gets_no_traffic_until_it_is_corrected(project, api, provider, signed_in):
    admin = signed_in("admin")
    form = {"name": "gpt-4.1", "model": "gtp-4.1", "url": provider.url, "api_key": "sk-secret"}
    form = {f"provider-{name}": value for name, value in form.items()}
    page = admin.post("/p/shop/deployments/providers/", form, follow=True)
    assert "Saved gpt-4.1, but gtp-4.1 did not answer a test request" in page.text

    paid = project.candidates.get(name="gpt-4.1")
    for route in ("/champion", "/fallback"):
        refusal = api.post(route, {"candidate": "gpt-4.1"}, "PUT")
        assert "The model does not exist" in refusal.json()["error"]
    open_release(challenger=paid, actor="test")
    assert api.post("/releases/1/override", {"reason": "I am sure."}).status_code == 400
    api.post("/releases/1/stop")

    correction = {"model": "gpt-4.1", "url": provider.url}
    page = admin.post(f"/p/shop/candidates/{paid.pk}/edit/", correction, follow=True)
    assert "Its model answered a test request" in page.text
    assert provider.requests[-1].headers["authorization"] == "Bearer sk-secret"
    assert api.post("/champion", {"candidate": "gpt-4.1"}, "PUT").status_code == 200

    assert api.post("/candidates/gpt-4.1", {"model": "typo"}, "PATCH").status_code == 400
    assert champion_of(project).model == "gpt-4.1"


def test_a_key_does_not_follow_a_provider_to_a_new_address(project, api, provider):
    added = {"name": "paid", "model": "m", "url": provider.url, "api_key": "sk-secret"}
    api.post("/candidates", added)
    new_url = provider.url.replace("/v1", "/other/v1")
    assert api.post("/candidates/paid", {"url": new_url}, "PATCH").status_code == 200
    replica = project.candidates.get(name="paid").endpoint.replicas.get()
    assert (replica.url, replica.encrypted_key) == (new_url, "")


def test_a_mistyped_base_model_harms_nothing_and_can_be_removed(
    project, api, provider, signed_in, tiny_model, inference_url
):
    replica = project.endpoints.get().replicas.get()
    replica.url = ""
    replica.save()
    BuiltinServer.objects.create(model=tiny_model, url=inference_url)
    api.post("/candidates", {"name": "paid", "model": "gpt-4.1", "url": provider.url})
    api.post("/champion", {"candidate": "paid"}, "PUT")
    store_corrected(project, 4)
    run = claimed_run(project, {"base_model": "Qwen/typo"})
    assert (
        "Run 1 starts from" in api.post(f"/candidates/{run.parent}", {}, "DELETE").json()["error"]
    )
    run.cancel()

    base = project.candidates.get(name="base")
    assert trainable_of(project) == base
    reconcile(replica, wanted_candidates(project.pk))
    replica.refresh_from_db()
    assert replica.error == ""

    admin = signed_in("admin")
    assert admin.get("/p/shop/deployments/").text.count("not loaded") == 1
    admin.post(f"/p/shop/candidates/{base.pk}/prices/", {f"prices{base.pk}-input_price": 2})
    assert [priced.name for priced in project.candidates.filter(input_price=2)] == ["base"]

    admin.post(f"/p/shop/candidates/{run.parent_id}/remove/")
    for page in ("deployments", "releases", "leaderboard", "prompts"):
        admin.get(f"/p/shop/{page}/")
        assert run.parent.name not in admin.get(f"/p/shop/{page}/").text
    assert [item["name"] for item in api.get("/candidates").json()["items"]] == ["base", "paid"]
    assert api.post("/releases", {"challenger": run.parent.name}).status_code == 404
    assert f"From {run.parent}" in text_of_page(admin.get("/p/shop/runs/1/"))
    assert "only base model" in api.post("/candidates/base", {}, "DELETE").json()["error"]


def test_what_a_release_or_an_adapter_rests_on_stays(project, api, provider, adapters):
    def refusal(name, method, **fields):
        response = api.post(f"/candidates/{name}", fields, method)
        assert response.status_code == 409
        return response.json()["error"]

    candidate(project, "new", adapters["right"])
    api.post("/candidates", {"name": "paid", "model": "gpt-4.1", "url": provider.url})
    go_live(project, "paid", Status.PROMOTED)
    go_live(project, "new")
    assert refusal("paid", "DELETE") == "paid is the champion."
    assert refusal("base", "DELETE") == "A rollback of release 1 would bring base back."
    assert refusal("new", "DELETE") == "new is in release 2: stop that first."
    assert "The adapter of new was trained" in refusal("base", "PATCH", model="other")
    assert "rests on gpt-4.1" in refusal("paid", "PATCH", model="other")
