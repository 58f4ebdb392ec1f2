"""The settings that change how the base model is loaded, through a whole run."""

import pytest
from safetensors.torch import load_file

from learning.clients.vllm.adapter_probe import FINGERPRINT_FILE
from learning.types.json_values import parse_json
from tests.webapp.helpers import store_corrected
from tests.webapp.training.running import finished_run


def trained_run(project, **config):
    store_corrected(project, 20)
    run = finished_run(project, steps=1, group_size=4, warm_start_epochs=1, **config)
    assert (run.state, run.error, run.summary["steps"]) == ("done", "", 1)

    # A new adapter's B matrices are zero, so these have been trained.
    weights = load_file(run.candidate.adapter.path / "adapter_model.safetensors")
    assert any(weight.any() for name, weight in weights.items() if "lora_B" in name)
    return run


@pytest.mark.slow
def test_a_run_on_two_ranks_finishes(project):
    run = trained_run(project, ranks=2)
    assert run.candidate.adapter.config["ranks"] == 2
    assert "2 ranks" in run.summary["backend"]


def test_a_run_on_a_base_in_four_bits_finishes(project):
    pytest.importorskip("bitsandbytes")
    adapter = trained_run(project, four_bit=True).candidate.adapter
    assert adapter.config["four_bit"] is True
    assert parse_json((adapter.path / FINGERPRINT_FILE).read_bytes())["four_bit"] is True
