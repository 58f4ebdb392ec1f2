"""Starts the chart's commands with the chart's variables, outside any container."""

import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.deploy.chart import containers, plain_variables, pods, render
from tests.support import wait_for
from webapp.cli.supervisor import free_port

pytestmark = pytest.mark.slow
# These lead to a pod's own disk, or to the object store.
NOT_HERE = {"HOME", "HF_HOME", "TRACEWHEEL_HOME", "TRACEWHEEL_STORAGE_URL"}


def test_probes_pass_and_the_replicas_are_registered(
    installation, tiny_model, inference_url, tmp_path
):
    urls = [inference_url, f"http://127.0.0.1:{free_port()}/v1"]
    rendered = pods(
        render({"baseModel": tiny_model, "vllm": {"enabled": False, "externalUrls": urls}})
    )
    del installation.environment["TRACEWHEEL_ALLOWED_NETWORKS"]
    installation.environment["TRACEWHEEL_UPSTREAM_KEY"] = "key"
    port = free_port()
    installation.url = f"http://127.0.0.1:{port}"

    def container_of(name):
        [container] = containers(rendered[f"tracewheel-{name}"])
        variables = plain_variables(container)
        if "TRACEWHEEL_ALIVE_FILE" in variables:
            variables["TRACEWHEEL_ALIVE_FILE"] = str(tmp_path / f"{name}.alive")
        kept = {name: value for name, value in variables.items() if name not in NOT_HERE}
        installation.environment = installation.environment | kept
        return container

    def passes(probe):
        if "exec" in probe:
            command = probe["exec"]["command"]
            return subprocess.run(command, env=installation.environment).returncode == 0
        # The kubelet names a pod by its address.
        with suppress(httpx.TransportError):
            url = installation.url + probe["httpGet"]["path"]
            return httpx.get(url, headers={"Host": "10.1.2.3:8000"}).status_code == 200
        return False

    assert installation.run(*container_of("migration")["args"]).returncode == 0
    with ExitStack() as running:
        for name in ("web", "worker-upkeep", "scheduler"):
            container = container_of(name)
            here = {"0.0.0.0": "127.0.0.1", "8000": port}
            arguments = [here.get(argument, argument) for argument in container["args"]]
            assert not passes(container["startupProbe"])
            running.enter_context(installation.service(*arguments).running())
            wait_for(lambda container=container: passes(container["startupProbe"]))
            assert passes(container["livenessProbe"])

        api = installation.project("shop")
        api.headers["Host"] = "tracewheel-web.ml.svc"

        def checked_replicas():
            [deployment] = api.get("/api/v1/deployments").json()["items"]
            replicas = deployment["replicas"]
            return replicas[-1]["error"] and replicas

        first, second = wait_for(checked_replicas)
        assert [first["url"], second["url"]] == urls
        assert first["error"] == ""
        assert "TRACEWHEEL_ALLOWED_NETWORKS" not in second["error"]

        public = {"Host": "tracewheel.example.com", "X-Forwarded-Proto": "https"}
        assert api.get("/sign-in/", headers=public).status_code == 200
        assert api.get("/api/v1/runs", headers={"Host": "other.example.com"}).status_code == 400
        found = api.post(
            "/mcp",
            headers={"Accept": "application/json"},
            json={
                "jsonrpc": "2.0",
                "id": 1,
                "method": "tools/call",
                "params": {"name": "list_runs"},
            },
        )
        assert found.json()["result"]["structuredContent"]["runs"] == []
