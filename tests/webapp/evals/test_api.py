from django.utils import timezone


def test_a_rule_is_paused_resumed_and_back_filled(project, api):
    route = f"/rules/{api.post('/rules', {'name': 'all'}).json()['id']}"
    changes = ("pause", "resume", "pause", "backfill")
    paused = [api.post(f"{route}/{change}").json()["paused"] for change in changes]
    assert paused == [True, False, True, False]
    assert project.rules.get().backfill_below == 1


def test_an_alert_is_listed_until_it_is_dismissed(project, api):
    api.post("/rules", {"name": "all"})
    now = timezone.now()
    project.rules.get().alerts.create(text="It fell.", since=now, until=now, state="done")
    [alert] = api.get("/alerts").json()["items"]
    assert alert["text"] == "It fell."
    api.post(f"/alerts/{alert['id']}/dismiss")
    assert api.get("/alerts").json()["items"] == []
