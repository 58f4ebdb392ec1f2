"""Renders the Helm chart. No test here talks to a cluster."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

CHART = Path(__file__).parents[2] / "deploy/helm/tracewheel"
REQUIRED = {
    "image": {"repository": "registry.invalid/tracewheel"},
    "host": "tracewheel.example.com",
    "storage": {"url": "s3://bucket/prefix"},
}


def helm(*arguments, values):
    if not shutil.which("helm"):
        pytest.skip("helm is not on PATH")
    return subprocess.run(
        ["helm", *arguments, CHART, "--namespace", "ml", "--values", "-"],
        input=json.dumps(REQUIRED | values),
        env=os.environ | {"KUBECONFIG": os.devnull},
        capture_output=True,
        text=True,
    )


def render(values, release="tracewheel"):
    """Return the resources by their kind and name."""
    done = helm("template", release, values=values)
    assert (done.returncode, done.stderr) == (0, "")
    resources = [resource for resource in yaml.safe_load_all(done.stdout) if resource]
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in resources}
    assert len(by_name) == len(resources)
    return by_name


def pods(resources):
    """Return each workload's pod template, by the workload's name."""
    return {
        name: resource["spec"]["template"]
        for (kind, name), resource in resources.items()
        if kind in ("Deployment", "StatefulSet", "Job")
    }


def containers(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def plain_variables(container):
    return {each["name"]: each["value"] for each in container["env"] if "value" in each}
