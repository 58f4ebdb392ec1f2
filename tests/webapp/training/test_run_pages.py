from tests import tiny_agent
from tests.webapp.helpers import store, store_corrected
from tests.webapp.pages import text_of_page
from tests.webapp.training.running import finished_run


def test_a_runs_pages_show_next_actions_thinking_and_reasoning(project, signed_in):
    store_corrected(project, 12)
    store(project, tiny_agent.trace(0, split="train"))
    run = finished_run(project, steps=1, group_size=2, tasks_per_step=2, validation_tasks=0)
    admin = signed_in("admin")
    page = text_of_page(admin.get("/p/shop/runs/1/"))
    assert f"<strong>{run.summary['next_actions']}</strong> of the tasks" in page

    for thinking, badges in ((None, []), (False, ["off"]), (True, ["on"])):
        project.candidates.filter(name="run-1").update(thinking=thinking)
        for address in ("/p/shop/runs/1/", "/p/shop/deployments/"):
            page = admin.get(address).text
            assert [word for word in ("off", "on") if f">thinking {word}<" in page] == badges

    assert "Reasoning" not in admin.get("/p/shop/runs/1/rollouts/").text
    step = run.groups.get()
    step.groups[0]["rollouts"][0]["reasoning"] = "It <b>barks</b>."
    step.save()
    folded = '<details> <summary>Reasoning</summary> <p class="text muted">It &lt;b&gt;barks'
    assert folded in text_of_page(admin.get("/p/shop/runs/1/rollouts/"))
