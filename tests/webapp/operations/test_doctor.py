import pytest
from starlette.responses import JSONResponse

from tests.replicas import replica
from tests.webapp.helpers import store, trace
from tests.webapp.training.running import claimed_run
from webapp.deployments.models import Replica
from webapp.operations.doctor import diagnose


def about(server):
    Replica.objects.update(url=server.url)
    return [finding for finding in diagnose() if server.url in finding.part]


def about_model(name):
    return next(finding for finding in diagnose() if finding.text.startswith(name))


def test_an_entailment_model_that_is_yet_to_be_downloaded_only_warns(db, settings):
    settings.ENTAILMENT_MODEL = "nobody/absent"
    finding = about_model("nobody/absent")
    assert (finding.is_warning, finding.remedy) == (True, "")
    assert "hf download nobody/absent" in finding.text


@pytest.mark.parametrize("subfolder", ["", "absent"])
def test_an_entailment_models_folder_without_weights_fails(db, settings, tmp_path, subfolder):
    settings.ENTAILMENT_MODEL = str(tmp_path / subfolder)
    finding = about_model(f"{settings.ENTAILMENT_MODEL} has no weights")
    assert finding.remedy == "Give a folder with safetensors weights."


def test_the_doctor_makes_a_runs_checks_on_the_latest_request(project, engine, settings, tmp_path):
    settings.HOME = tmp_path
    store(project, trace())
    with replica(engine, slots=3) as server:
        findings = about(server)
        assert len(server.models()) == 1
    assert [finding for finding in findings if finding.remedy or finding.is_warning] == []
    assert "It applies an adapter: its log-probabilities are 0.0" in findings[-1].text
    assert list(tmp_path.glob("adapters/.training/*")) == []


def test_the_doctor_fails_a_server_that_refuses_tools(project, engine):
    def refuse_tools(route, body):
        said = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'
        return JSONResponse({"error": {"message": said}}, 400) if "tools" in (body or ()) else body

    with replica(engine, slots=3, rewrite=refuse_tools) as server:
        [fault] = [finding for finding in about(server) if finding.remedy]
    assert fault.remedy == "Restart vLLM with --enable-auto-tool-choice --tool-call-parser hermes."


def test_with_no_traces_the_doctor_fails_a_chat_template_that_ignores_tools(project, engine):
    def ignore_tools(route, body):
        if "chat" in route:
            body.pop("tools", None)
        return body

    with replica(engine, slots=3) as sound:
        assert [finding for finding in about(sound) if finding.remedy] == []
    with replica(engine, slots=3, rewrite=ignore_tools) as server:
        [fault] = [finding for finding in about(server) if finding.remedy]
    assert fault.remedy.startswith("Restart vLLM with --chat-template ")


def test_beside_a_run_the_doctor_loads_no_weights_and_says_so(project, engine):
    store(project, *(trace(f"Question {number}", split="train") for number in range(2)))
    claimed_run(project)
    with replica(engine, slots=3) as server:
        *_, adapter, warning = about(server)
    assert adapter.text == "An adapter changes its answers."
    assert warning.is_warning
