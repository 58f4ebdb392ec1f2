import runpy
from contextlib import suppress
from socketserver import BaseRequestHandler

import pytest
from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError

from tests.tls import handling, server_context
from webapp import settings
from webapp.core import peers


@pytest.mark.parametrize(
    ("name", "options", "is_accepted"),
    [
        ("localhost", "", False),
        ("localhost", "?ssl_ca_certs={file}", True),
        ("other.test", "?ssl_ca_certs={file}", False),
        ("other.test", "?ssl_cert_reqs=none", True),
    ],
)
def test_redis_is_spoken_to_only_once_its_certificate_is_verified(
    monkeypatch, tmp_path, name, options, is_accepted
):
    file = tmp_path / "server.pem"
    context = server_context(name, file)
    received = []

    class HangUp(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), context.wrap_socket(self.request, server_side=True) as inner:
                received.append(inner.recv(100))

    with handling(HangUp) as port:
        url = f"rediss://localhost:{port}/0{options.format(file=file)}"
        monkeypatch.setenv("CELERY_BROKER_URL", url)
        app = Celery(set_as_current=False, fixups=[])
        app.config_from_object(runpy.run_path(settings.__file__), namespace="CELERY")
        with app.connection_for_write() as broker, pytest.raises(OperationalError) as caught:
            broker.ensure_connection(max_retries=0)
        with pytest.raises(RedisError) as caught_by_peers:
            peers._client_for(url).ping()
    assert any(received) == is_accepted
    assert ("CERTIFICATE_VERIFY_FAILED" in str(caught.value)) != is_accepted
    assert ("CERTIFICATE_VERIFY_FAILED" in str(caught_by_peers.value)) != is_accepted
