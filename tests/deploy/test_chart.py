import os
import re
from functools import cache

import kubernetes_validate
import pytest
import uvicorn.main
import yaml

from learning.clients.vllm.serve_command import serve_command
from tests.deploy.chart import CHART, containers, helm, plain_variables, pods, render
from webapp.cli.commands import tracewheel
from webapp.core.configuration import PostgresConfiguration, read_configuration
from webapp.core.queues import JobQueue
from webapp.deployments.actions import UPSTREAM_KEY

ROOT = CHART.parents[2]
PLACED = {
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "runtimeClassName": "nvidia",
    "topologySpreadConstraints": [],
    "podAnnotations": {"team": "ml"},
}
ONE_WORKER = {"replicas": 2, "queues": list(JobQueue), "threads": 4, "resources": {}}
VALUES = {
    "least": {},
    "large": {
        "storage": {"url": "s3://bucket", "endpoint": "https://s3.invalid", "region": "eu"},
        "imagePullSecrets": [{"name": "registry"}],
        "extraHosts": ["agents.example.com"],
        "allowedNetworks": ["10.96.0.0/12"],
        "secretEnv": {"DATABASE_URL": {"name": "postgres-app", "key": "uri"}, "HF_TOKEN": None},
        "env": {"TRACEWHEEL_LOG_LEVEL": "info", "TRACEWHEEL_STRANDED_SECONDS": 1_000_000},
        "extraVolumes": [{"name": "authority", "configMap": {"name": "authority"}}],
        "extraVolumeMounts": [{"name": "authority", "mountPath": "/authority"}],
        "serviceAccount": {"annotations": {"role": "tracewheel"}},
        "service": {"annotations": {"team": "ml"}},
        "ingress": {"enabled": True, "className": "proxy", "tlsSecretName": "certificate"},
        "web": {"replicas": 4, "env": {"TRACEWHEEL_WHEN_DISK_FULL": "refuse"}},
        "workers": {"trainer": PLACED | {"gpus": 4, "scratch": {"storageClass": "fast"}}},
        "vllm": PLACED
        | {
            "replicas": 3,
            "gpus": 2,
            "extraArgs": ["--max-num-seqs", "64"],
            "persistence": {"storageClass": "fast"},
            "networkPolicy": {"extraFrom": [{"namespaceSelector": {}}]},
        },
    },
    "own servers": {
        "serviceAccount": {"create": False},
        "ingress": {"enabled": True},
        "web": {"replicas": 1, "persistence": {"enabled": False}},
        "workers": dict.fromkeys(["upkeep", "ingest", "judging", "trainer"]) | {"all": ONE_WORKER},
        "vllm": {"enabled": False, "externalUrls": ["http://a.invalid/v1", "http://b.invalid/v1"]},
    },
    "no claims": {part: {"persistence": {"enabled": False}} for part in ("web", "vllm")},
}
each_set_of_values = pytest.mark.parametrize("name", VALUES)


@cache
def rendered(name):
    return render(VALUES[name])


def own_containers(name):
    for pod in pods(rendered(name)).values():
        yield from (each for each in containers(pod) if each["command"] == ["tracewheel"])


@each_set_of_values
def test_the_chart_passes_lint(name):
    done = helm("lint", "--strict", values=VALUES[name])
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("name", "version"), [("large", "1.29"), *((name, "1.37") for name in VALUES)]
)
def test_every_resource_meets_kubernetes_schema(name, version):
    for resource in rendered(name).values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


@each_set_of_values
def test_every_command_and_flag_exists(name):
    for container in own_containers(name):
        command, *arguments = container["args"]
        context = tracewheel.commands[command].make_context(command, arguments)
        assert set(context.params.get("queues", "upkeep").split(",")) <= set(JobQueue)


@each_set_of_values
def test_every_variable_is_read_and_has_a_valid_value(name, monkeypatch):
    known = {field.alias for field in PostgresConfiguration.model_fields.values()}
    known |= {UPSTREAM_KEY, "TRACEWHEEL_ALLOWED_NETWORKS"}
    known |= {f"UVICORN_{option.name.upper()}" for option in uvicorn.main.params}
    for container in own_containers(name):
        names = [variable["name"] for variable in container["env"]]
        assert len(names) == len(set(names))
        assert {name for name in names if name.startswith(("TRACEWHEEL_", "UVICORN_"))} <= known

        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", plain_variables(container))
            assert read_configuration().storage_url.startswith("s3://bucket")


@each_set_of_values
def test_pods_are_confined_probed_and_share_no_volume(name):
    resources = rendered(name)
    for workload, pod in pods(resources).items():
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        volumes = pod["spec"]["volumes"]
        assert not any({"persistentVolumeClaim", "hostPath"} & each.keys() for each in volumes)
        stateful = resources.get(("StatefulSet", workload), {"spec": {}})
        claims = [claim["metadata"] for claim in stateful["spec"].get("volumeClaimTemplates", [])]

        mounted = set()
        for container in containers(pod):
            assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
            assert "startupProbe" in container or container["name"] == "migration"
            mounted |= {mount["name"] for mount in container["volumeMounts"]}
        assert mounted == {volume["name"] for volume in volumes + claims}


@each_set_of_values
def test_each_selector_finds_one_workload(name):
    labels = [pod["metadata"]["labels"] for pod in pods(rendered(name)).values()]
    for resource in rendered(name).values():
        if selector := resource.get("spec", {}).get("selector"):
            wanted = selector.get("matchLabels", selector).items()
            assert sum(wanted <= each.items() for each in labels) == 1


def test_each_replica_of_vllm_is_named_to_every_process():
    resources = rendered("large")
    assert resources["StatefulSet", "tracewheel-vllm"]["spec"]["serviceName"] == "tracewheel-vllm"
    assert resources["Service", "tracewheel-vllm"]["spec"]["clusterIP"] == "None"
    urls = [
        f"http://tracewheel-vllm-{number}.tracewheel-vllm.ml.svc.cluster.local:8000/v1"
        for number in range(3)
    ]
    for container in own_containers("large"):
        if container["name"] != "sync-adapters":
            assert plain_variables(container)["TRACEWHEEL_UPSTREAM_REPLICAS"] == ",".join(urls)


def test_vllm_gets_the_printed_flags_and_its_pod_gets_only_the_secrets_that_it_needs():
    sidecar, vllm = containers(pods(rendered("least"))["tracewheel-vllm"])
    printed = serve_command("Qwen/Qwen3-8B", url="http://vllm:8000/v1", rank=16)
    switch, *words = printed.replace("\\\n", "").split()
    started = " ".join(vllm["command"] + vllm["args"]).replace("=", " ").split()
    own_flags = ["--tensor-parallel-size", "1", "--shutdown-timeout", "120"]
    assert sorted(started) == sorted(words + own_flags)
    assert switch in [f"{name}={value}" for name, value in plain_variables(vllm).items()]

    def secrets(container):
        return {each["name"] for each in container["env"] if "valueFrom" in each}

    assert secrets(vllm) == {"VLLM_API_KEY", "HF_TOKEN"}
    assert secrets(sidecar) == {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}


def test_values_reach_the_pods():
    [trainer] = containers(pods(rendered("large"))["tracewheel-worker-trainer"])
    assert trainer["resources"]["limits"] == {"memory": "64Gi", "nvidia.com/gpu": 4}
    assert plain_variables(trainer)["TRACEWHEEL_STRANDED_SECONDS"] == "1000000"
    [database] = [each for each in trainer["env"] if each["name"] == "DATABASE_URL"]
    reference = {"name": "postgres-app", "key": "uri", "optional": False}
    assert database["valueFrom"]["secretKeyRef"] == reference


def test_the_longest_release_name_gives_names_that_kubernetes_takes():
    for kind, name in render({}, release="a" * 53):
        assert len(name) <= (52 if kind == "StatefulSet" else 63)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"host": "https://tracewheel.example.com"}, "host"),
        ({"storage": {"url": ""}}, "url"),
        ({"web": {"replica": 3}}, "replica"),
        ({"workers": {"judging": None}}, "No worker takes the queue judging"),
        ({"vllm": {"enabled": False}}, "list your replicas in vllm.externalUrls"),
        ({"env": {"DATABASE_URL": "postgresql://"}}, "DATABASE_URL is a secret"),
        ({"env": {"TRACEWHEEL_HOSTS": "a"}}, "The chart sets TRACEWHEEL_HOSTS"),
    ],
)
def test_wrong_values_are_refused_with_their_cause(values, cause):
    done = helm("template", "tracewheel", values=values)
    assert done.returncode == 1
    assert cause in done.stderr


def test_the_manuals_values_render():
    manual = (ROOT / "docs/kubernetes.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        assert render(yaml.safe_load(example))
