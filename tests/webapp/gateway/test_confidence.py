import pytest

from tests.webapp.gateway.asking import ask, provider
from webapp.deployments.actions import set_champion


def test_an_adapters_confidence_is_stored_and_only_a_caller_who_asked_sees_it(client, api):
    plain = ask(client, user="ada")
    asked = ask(client, user="bob", logprobs=True)
    assert plain.choices[0].logprobs is None
    assert "reply_logprob" not in plain.usage.model_dump()

    total = sum(token.logprob for token in asked.choices[0].logprobs.content)
    for reply in (plain, asked):
        usage = api.get(f"/traces/{reply.id}").json()["calls"][0]["usage"]
        assert usage["reply_logprob"] == pytest.approx(total, abs=1e-4)


def test_a_provider_is_not_asked_for_logprobs(project, start_gateway, api):
    with provider(api) as seen:
        set_champion(candidate=project.candidates.get(name="paid"), actor="test")
        with start_gateway() as client:
            reply = ask(client)
            usage = api.get(f"/traces/{reply.id}").json()["calls"][0]["usage"]
    assert "logprobs" not in seen.requests[0].body
    assert "reply_logprob" not in usage
