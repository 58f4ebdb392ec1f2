import os
import stat

import pytest
from starlette.responses import JSONResponse

from learning.errors import Paused, UserError
from learning.sampling.vllm import ServerPool, ServerReplica
from tests import tiny
from tests.replicas import replica

QUICK = {"warm_start_epochs": 0, "group_size": 4, "max_new_tokens": 2, "steps": 1}


def trainer_on(model, folder, *replicas, tasks=40, sequences=224, context_length=None, **options):
    described = [ServerReplica(one.url, sequences=sequences) for one in replicas]
    pool = ServerPool(described, folder / "policies", context_length)
    return tiny.trainer(model, tiny.tasks(tasks), server=pool, **QUICK | options)


def group_sizes(batch):
    return [sum(member.rollout.count for member in group.rollouts) for group in batch.groups]


def test_two_replicas_share_a_batch_and_each_is_filled(tiny_model, engine, tmp_path):
    with replica(engine, holds_until=16) as first, replica(engine, holds_until=16) as second:
        trainer = trainer_on(tiny_model, tmp_path, first, second, sequences=16 * 4)
        batch = tiny.first_batch(trainer)
        assert first.models() == second.models() == [tiny_model]
    assert (first.most_in_flight, second.most_in_flight) == (16, 16)
    assert len(first.completions) + len(second.completions) == 40
    assert {request["priority"] for request in first.completions} == {100}
    assert group_sizes(batch) == [4] * 40
    assert tiny.mismatch(trainer, batch) < 1e-4


def test_a_server_that_refuses_a_priority_is_asked_without_one(tiny_model, engine, tmp_path):
    def refuse_priorities(route, body):
        if route == "/v1/completions" and body.get("priority"):
            return JSONResponse({"error": {"message": "Priority scheduling is not enabled."}}, 400)
        return body

    with replica(engine, rewrite=refuse_priorities) as server:
        batch = tiny.first_batch(trainer_on(tiny_model, tmp_path, server, tasks=8))
    assert group_sizes(batch) == [4] * 8


def test_vllm_is_sent_no_seed(tiny_model, engine, tmp_path):
    with replica(engine) as built_in, replica(engine, slots=3) as vllm:
        tiny.first_batch(trainer_on(tiny_model, tmp_path, built_in, vllm))
    assert {"seed" in request for request in built_in.completions} == {True}
    assert {"seed" in request for request in vllm.completions} == {False}


def test_a_small_batch_is_spread_too(tiny_model, engine, tmp_path):
    with replica(engine) as first, replica(engine) as second:
        tiny.first_batch(trainer_on(tiny_model, tmp_path, first, second, tasks=8))
    assert (len(first.completions), len(second.completions)) == (4, 4)


def test_the_other_replica_finishes_what_a_dying_one_leaves(tiny_model, engine, tmp_path):
    with replica(engine, dies_after=3) as dying, replica(engine) as other:
        trainer = trainer_on(tiny_model, tmp_path, dying, other, sequences=32)
        assert group_sizes(tiny.first_batch(trainer)) == [4] * 40
        assert (len(dying.completions), len(other.completions)) == (3, 37)

        dying.dies_after = None
        tiny.first_batch(trainer)
        assert len(dying.completions) > 3
        assert dying.models() == [tiny_model]


def test_the_run_pauses_when_the_last_replica_dies(tiny_model, engine, tmp_path):
    with replica(engine, dies_after=3) as first, replica(engine, dies_after=5) as second:
        trainer = trainer_on(tiny_model, tmp_path, first, second)
        with pytest.raises(Paused, match="Sampling is down"):
            tiny.first_batch(trainer)
    assert list((tmp_path / "policies").iterdir()) == []


def test_validation_is_sampled_on_the_server_and_scores_as_in_process(
    tiny_model, adapters, engine, tmp_path
):
    options = {"validation": tiny.tasks(12, start=100), "parent": adapters["lazy"]}
    with replica(engine) as server:
        on_server = trainer_on(tiny_model, tmp_path, server, **options).run(tmp_path).summary
    greedy = [request for request in server.completions if request["temperature"] == 0]
    assert len(greedy) == 2 * 12
    (tmp_path / "own").mkdir()
    own = tiny.trainer(tiny_model, tiny.tasks(40), **QUICK | options).run(tmp_path / "own").summary
    assert 0 < on_server.start_score == own.start_score


def test_no_request_could_outgrow_the_servers_context(tiny_model, engine, tmp_path):
    with replica(engine) as server:
        trainer = trainer_on(tiny_model, tmp_path, server, context_length=20, max_new_tokens=50)
        tiny.first_batch(trainer)
    assert {len(sent["prompt"]) + sent["max_tokens"] for sent in server.completions} == {20}


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("LoRA rank 24 is greater than max_lora_rank 16.", "--max-lora-rank 32."),
        ("While loading x, expected target modules in {'o_proj'}", "train a new adapter"),
        ("[Errno 13] Permission denied: 'adapter_config.json'", "Let the server's user read"),
        ("Something else went wrong", "Something else went wrong."),
    ],
)
def test_a_refused_adapter_is_blamed_on_the_rank_only_if_the_server_says_so(
    tiny_model, engine, tmp_path, said, remedy
):
    def refuse(route, body):
        is_load = route == "/v1/load_lora_adapter"
        return JSONResponse({"error": {"message": said}}, 500) if is_load else body

    with replica(engine, rewrite=refuse) as server, pytest.raises(UserError) as raised:
        tiny.first_batch(trainer_on(tiny_model, tmp_path, server))
    assert not isinstance(raised.value, Paused)
    assert remedy in str(raised.value)
    assert ("--max-lora-rank" in str(raised.value)) == ("max_lora_rank" in said)


def test_another_user_can_read_a_published_policy_whatever_the_umask(tiny_model, tmp_path):
    pool = tiny.server("http://127.0.0.1:9/v1", tmp_path / "all" / "policies")
    sampler = tiny.trainer(tiny_model, tiny.tasks(4), server=pool).sampler
    usual = os.umask(0o077)
    try:
        sampler.publish()
    finally:
        os.umask(usual)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_a_replica_that_is_set_up_wrongly_leaves_the_work_to_the_other(
    tiny_model, engine, tmp_path
):
    def refuse(route, body):
        return JSONResponse({"error": "Unauthorized"}, 401)

    with replica(engine, rewrite=refuse) as locked, replica(engine) as other:
        assert (
            group_sizes(tiny.first_batch(trainer_on(tiny_model, tmp_path, locked, other)))
            == [4] * 40
        )
        with pytest.raises(UserError, match="401"):
            tiny.first_batch(trainer_on(tiny_model, tmp_path, locked))
