import pytest
from starlette.responses import PlainTextResponse

from learning.clients.inference import InferenceError
from tests import tiny
from tests.replicas import replica
from tests.webapp.helpers import candidate
from webapp.deployments.models import Replica
from webapp.deployments.serving import ServedCandidate

REQUESTS = [
    {"messages": tiny.messages(f"just now {word} here"), "temperature": 0, "max_tokens": 2}
    for word in ("dog", "pear", "horse")
]


@pytest.fixture
def replicas(project, engine, adapters):
    """Two replicas which no health check has found down, and the candidate that they serve."""
    with replica(engine) as first, replica(engine) as second:
        right = candidate(project, "right", adapters["right"])
        Replica.objects.update(url=first.url)
        right.endpoint.replicas.create(url=second.url, trusted=True)
        yield first, second, ServedCandidate.of(right)


def texts_of(replies):
    return [reply["choices"][0]["message"]["content"] for reply in replies]


def test_an_evaluation_goes_to_the_next_replica_and_fails_only_with_the_last(replicas):
    first, second, served = replicas
    first.dies_after = 0
    assert texts_of(served.chat_all(REQUESTS)) == ["animal", "fruit", "animal"]

    second.dies_after = 0
    with pytest.raises(InferenceError, match="The engine is dead"):
        served.chat_all(REQUESTS)


def test_only_the_requests_that_a_replica_failed_are_sent_again(replicas, monkeypatch):
    monkeypatch.setattr("learning.clients.inference._RETRY_DELAYS_SECONDS", ())
    first, second, served = replicas
    sent_again = []

    def fail_some(route, body):
        for word, status in (("pear", 503), ("horse", 400)):
            if word in str(body):
                return PlainTextResponse("No.", status)
        return body

    def note(route, body):
        if route == "/v1/chat/completions":
            sent_again.append(body["messages"])
        return body

    first.rewrite = fail_some
    second.rewrite = note
    *answered, refused = served.chat_all(REQUESTS)
    assert (texts_of(answered), refused.status) == (["animal", "fruit"], 400)
    assert sent_again == [REQUESTS[1]["messages"]]
