"""The JSON that an earlier release stored opens, and keeps its keys."""

from learning.training.records import GroupRecord
from learning.types.records import DELETED, without_customer_text
from webapp.training.records import RunSummary, StoredAlarm

SCORE = {"term": "right", "value": 1.0, "reason": "It barks.", "error": "", "may_pass": False}
GROUP = {
    "trace_id": "t1",
    "question": "dog",
    "reference": None,
    "distinct": 1,
    "teaches": True,
    "synthetic": False,
    "dropped": 0,
    "rollouts": [{"text": "animal", "count": 2, "advantage": None, "scores": [SCORE]}],
}
EPISODE = {"messages": [{"role": "tool", "content": "dog"}], "ending": "limit", "writes": []}
ALARM = {
    "symptom": "length",
    "text": "Replies grew.",
    "since": 4,
    "healthy_step": 2,
    "suspects": [{"trace_id": "t1", "reply": "dog dog", "episode": {"hack": EPISODE}}],
    "lineage": {"task_ids": ["a"], "taught": ["b"], "config": {"seed": 1}},
}


def test_a_summary_keeps_the_keys_that_it_has_and_gains_none():
    stored = {"supervised": 3, "unusable": 2, "padded": True, "holes": None, "unknown": [1]}
    summary = RunSummary.model_validate(stored)
    assert summary.as_json() == stored
    assert (summary.sft_examples, summary.too_long_count) == (3, 2)
    assert (summary.uses_plain_backend, summary.lacks_probe) == (True, True)
    assert not RunSummary().lacks_probe


def test_a_paused_runs_alarm_still_gives_its_lineage():
    alarm = StoredAlarm.model_validate(ALARM)
    assert alarm.as_json() == ALARM
    assert alarm.lineage.sft_example_ids == ["b"]
    assert "lineage" not in alarm.without_lineage().as_json()


def test_erasure_takes_the_customers_text_and_leaves_ours():
    group = GroupRecord.model_validate(GROUP)
    assert group.as_json() == GROUP

    erased = without_customer_text(group, {"t1"})
    [rollout] = erased.rollouts
    assert (erased.question, rollout.text, rollout.scores[0].reason) == (DELETED,) * 3
    assert (erased.term_names, rollout.count) == (["right"], 2)

    alarm = without_customer_text(StoredAlarm.model_validate(ALARM), {"t1"})
    [suspect] = alarm.suspects
    assert (alarm.text, suspect.reply) == ("Replies grew.", DELETED)
    erased_messages = [{"role": "tool", "content": DELETED}]
    assert suspect.episode.hack.as_json() == EPISODE | {"messages": erased_messages}


def test_text_that_cannot_be_stored_does_not_stop_a_group_from_being_recorded():
    group = GroupRecord(trace_id="t1", question="half a character: \ud83d")
    assert group.as_json()["question"].startswith("half a character")
