import html
import re
import shlex
from pathlib import Path

import yaml
from click.testing import CliRunner

from learning.clients.vllm.serve_command import serve_command
from tests.webapp.helpers import candidate
from tests.webapp.pages import text_of_page
from webapp.cli.operator_commands import vllm_command
from webapp.deployments.models import Replica

DEPLOY = Path(__file__).parents[3] / "deploy"


def commands_on(page):
    return [html.unescape(text) for text in re.findall(r"<pre id=.command[^>]*>([^<]*)", page.text)]


def test_the_deployments_page_prints_the_command_for_its_replica_and_adapters(
    project, signed_in, adapters, tiny_model, inference_url
):
    adapter = candidate(project, "new", adapters["right"]).adapter
    adapter.config = {"rank": 40}
    adapter.save()
    [command] = commands_on(signed_in("admin").get("/p/shop/deployments/"))
    port = inference_url.rpartition(":")[2].removesuffix("/v1")
    assert f"vllm serve {tiny_model} --host 127.0.0.1 --port {port} " in command
    assert "--max-lora-rank 64" in command


def test_the_page_warns_of_a_command_that_listens_on_every_interface(project, signed_in):
    """The page only prints the address, and calls nothing."""
    admin = signed_in("admin")
    warning = "This command listens on every network interface, with no key."
    assert warning not in text_of_page(admin.get("/p/shop/deployments/"))

    Replica.objects.update(url="http://vllm.invalid:8000/v1")
    page = admin.get("/p/shop/deployments/")
    [command] = commands_on(page)
    assert "--host" not in command
    assert warning in text_of_page(page)


def test_any_chosen_model_gets_its_command(project, signed_in):
    admin = signed_in("admin")
    route = "/p/shop/deployments/base-models/"
    assert "Qwen/Qwen3-8B" in admin.get(route).text
    [command] = commands_on(admin.get(route, {"model": "Qwen/Qwen3.5-9B"}))
    assert "--tool-call-parser qwen3_coder" in command
    unknown = admin.get(route, {"model": "<b>\0"}).text
    assert "tool parser is not known" in unknown
    assert "<b>" not in unknown


def test_the_command_line_writes_the_tool_template_that_the_page_then_names(
    project, signed_in, tiny_model, settings, tmp_path
):
    settings.HOME = tmp_path
    admin = signed_in("admin")
    assert "chat template ignores tools" in admin.get("/p/shop/deployments/").text
    flags = shlex.split(CliRunner().invoke(vllm_command, [tiny_model, "--flags"]).stdout)
    template = flags[flags.index("--chat-template") + 1]
    assert "<tool_call>" in Path(template).read_text()
    [command] = commands_on(admin.get("/p/shop/deployments/"))
    assert command.endswith(f"--chat-template {template}")


def test_the_command_line_takes_a_port(tiny_model, settings, tmp_path):
    settings.HOME = tmp_path
    for options in ([], ["--flags"]):
        words = CliRunner().invoke(vllm_command, [tiny_model, "--port", "9000", *options]).stdout
        assert re.findall(r"--port (\d+)", words) == ["9000"]


def test_the_compose_file_starts_vllm_with_the_printed_flags():
    lines = (DEPLOY / "example.env").read_text().splitlines()
    variables = dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))
    command = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["vllm"]["command"]
    started = re.sub(r"\$\{(\w+)[^}]*\}", lambda name: variables[name[1]].strip('"'), command)
    model = variables["TRACEWHEEL_BASE_MODEL"]
    printed = serve_command(model, url="http://vllm/v1").replace("\\\n", "").split()[3:]
    assert sorted(started.split()) == sorted([*printed, "--gpu-memory-utilization", "0.5"])
