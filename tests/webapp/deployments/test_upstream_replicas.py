import pytest

from learning.errors import UserError
from webapp.core.configuration import read_configuration
from webapp.deployments.actions import UPSTREAM_KEY
from webapp.deployments.targets import Target
from webapp.deployments.upstream_replicas import register_upstream_replicas
from webapp.onboarding.actions import start_project

# Nothing calls these.
URLS = [f"http://vllm-{number}.invalid:8000/v1" for number in range(3)]


def test_deployments_follow_the_operators_list_and_keep_an_admins_replicas(db, settings):
    settings.UPSTREAM = URLS[0]
    project, _ = start_project(name="shop", actor="test")
    apart, _ = start_project(name="apart", actor="test", upstream="http://own.invalid/v1")
    replicas = project.endpoints.get().replicas
    replicas.create(url="http://added.invalid/v1")

    def urls_with(listed):
        settings.UPSTREAM_REPLICAS = listed
        register_upstream_replicas()
        return [replica.url for replica in replicas.all()]

    assert urls_with(URLS) == urls_with(URLS) == [URLS[0], "http://added.invalid/v1", *URLS[1:]]
    assert replicas.last().key_variable == UPSTREAM_KEY
    assert not Target.of(replicas.last(), "model").guard_addresses
    assert len(urls_with([])) == 4
    assert urls_with(URLS[:1]) == [URLS[0], "http://added.invalid/v1"]
    assert apart.endpoints.get().replicas.count() == 1
    changes = project.audit_log.filter(action__startswith="replica.").order_by("pk")
    assert [row.action for row in changes] == ["replica.set"] * 2 + ["replica.remove"] * 2


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ("http://vllm-0.invalid:8000", "must end in /v1"),
        ("http://user:password@vllm-0.invalid/v1", "no password"),
        (URLS[1], "Set TRACEWHEEL_UPSTREAM to one of"),
    ],
)
def test_a_wrong_list_stops_the_start(monkeypatch, listed, cause):
    monkeypatch.setenv("TRACEWHEEL_UPSTREAM", URLS[0])
    monkeypatch.setenv("TRACEWHEEL_UPSTREAM_REPLICAS", listed)
    with pytest.raises(UserError, match=cause):
        read_configuration()
