import json
import logging
import os
import shutil
import subprocess
import sys

import pytest
import torch
from django.test import Client
from safetensors.torch import load_file

from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE
from learning.errors import UserError
from learning.models.policy import load_policy
from webapp.core.logs import Formatter
from webapp.deployments.serving import ServedCandidate
from webapp.operations.doctor import diagnose
from webapp.projects.webhooks import signing_secret
from webapp.rubrics.judges import judge_for


@pytest.mark.parametrize("hosts", ["", "tracewheel.example"])
def test_djangos_deployment_check_is_clean(migrated, tmp_path, hosts):
    shutil.copy(migrated, tmp_path)
    own = {"TRACEWHEEL_HOME": str(tmp_path), "DATABASE_URL": "", "TRACEWHEEL_HOSTS": hosts}
    command = [sys.executable, "manage.py", "check", "--deploy", "--fail-level", "INFO"]
    said = subprocess.check_output(command, env=os.environ | own, text=True)
    assert said == "System check identified no issues (0 silenced).\n"


def test_pages_need_a_csrf_token_and_allow_no_inline_code(db):
    browser = Client(enforce_csrf_checks=True)
    page = browser.get("/sign-in/", secure=True)
    assert page.cookies["csrftoken"]["secure"]
    assert "default-src 'self'" in page["Content-Security-Policy"]
    assert "unsafe" not in page["Content-Security-Policy"]
    assert browser.post("/sign-in/", {"username": "a", "password": "b"}).status_code == 403


def test_users_cannot_enter_a_private_address(project, api, signed_in, inference_url, monkeypatch):
    monkeypatch.setenv("TRACEWHEEL_ALLOWED_NETWORKS", "")
    url = inference_url.replace("/v1", "/other/v1")
    deployment = project.endpoints.get().pk
    for method, route, body in (
        ("POST", "/candidates", {"name": "paid", "model": "m", "url": url}),
        ("POST", f"/deployments/{deployment}/replicas", {"url": url}),
        ("POST", "/rubrics", {"terms": [{"kind": "webhook", "name": "own", "url": url}]}),
        ("POST", "/rules", {"name": "all", "alert_url": url}),
        ("PUT", "/preferences", {"release_webhook": url}),
    ):
        assert api.post(route, body, method).json() == {"error": PRIVATE_ADDRESS_MESSAGE}, route
    [operators] = ServedCandidate.of(project.candidates.get()).reachable()
    assert operators.run(lambda client: client.models())
    assert not judge_for(project).guard_addresses


def test_a_log_line_is_json_with_no_secret(monkeypatch):
    monkeypatch.setenv("TRACEWHEEL_JUDGE_API_KEY", "plain-judge-key")
    text = f"tw_{'k' * 43} redis://:hunter2@broker/0 plain-judge-key /setup/abc:1/ Bearer 12345678"
    try:
        raise ValueError(text)
    except ValueError:
        record = logging.makeLogRecord({"msg": text, "exc_info": sys.exc_info(), "job_id": 7})
    record.levelname = "ERROR"
    line = json.loads(Formatter(as_json=True).format(record))
    assert line["message"] == "… redis://…@broker/0 … /setup/…/ Bearer …"
    assert line["exception"].endswith(line["message"])
    assert (line["level"], line["job_id"]) == ("error", 7)


def test_the_signing_secret_is_shown_only_on_request_which_is_logged(project, signed_in):
    page = signed_in("admin").post("/p/shop/judge/", {"reveal": ""})
    assert signing_secret(project) in page.text
    assert project.audit_log.get(action="signing_secret.reveal").actor == "admin"


def test_pickled_weights_are_not_loaded(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match="safetensors"):
        load_policy(str(tmp_path))


def test_behind_a_proxy_only_plain_http_is_redirected(db, client, settings):
    settings.SECURE_REDIRECT_EXEMPT = []
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    assert client.get("/sign-in/").cookies["csrftoken"]["secure"]
    plain = client.get("/sign-in/", headers={"X-Forwarded-Proto": "http"})
    assert plain.url == "https://testserver/sign-in/"


def test_the_operators_server_is_allowed_and_the_doctor_lists_barred_addresses(
    project, api, settings, inference_url, monkeypatch
):
    settings.UPSTREAM = url = inference_url.replace("127.0.0.1", "localhost")
    api.post("/rules", {"name": "all", "alert_url": url})
    monkeypatch.setenv("TRACEWHEEL_ALLOWED_NETWORKS", "")
    api.post(f"/deployments/{project.endpoints.get().pk}/replicas", {"url": url})
    assert project.endpoints.get().replicas.get(url=url).trusted
    assert "The address of the alerts of all is private." in [
        diagnosis.text for diagnosis in diagnose()
    ]
