import json

from learning.conversation import text_of
from learning.environment.episode import Episode
from learning.environment.world import recorded_agent
from learning.tool_calls import calls_in
from tests import tiny
from tests.support import shared
from tests.tiny_agent import DROP, LOOK, TOOLS, calling, trace
from tests.webapp.helpers import store
from webapp.environments.building import environment_for
from webapp.environments.episode_tasks import all_tasks
from webapp.rubrics.judges import judge_for
from webapp.traces.models import Split

MESSAGES = [
    *tiny.messages("drop it"),
    *calling(LOOK, "pear"),
    *calling(DROP, "dropped"),
    {"role": "assistant", "content": "Dropped."},
]


def made(project, *labels):
    project.tools.create(name="look", read_only=True)
    labels = [it | {"source": "reviewer"} for it in labels]
    store(project, {"messages": MESSAGES, "tools": TOOLS, "split": "train", "labels": labels})
    found = all_tasks(project, Split.TRAIN, ["reviewer"], branches=True)
    taught = [it.conversation.messages[-1] for it in found.demonstrations]
    return found.tasks, [text_of(it) or calls_in([it])[0].key for it in taught]


def test_a_good_conversation_gives_its_writes_its_reply_and_every_turn(project):
    [task], taught = made(project, {"verdict": "good"})
    assert (task.reference, task.wanted_calls, task.no_other_writes) == (
        "Dropped.",
        (DROP.key,),
        True,
    )
    assert taught == [LOOK.key, DROP.key, "Dropped."]


def test_a_bad_conversation_does_not_blame_its_last_turn(project):
    [task], taught = made(project, {"verdict": "bad", "note": "Wrong box."})
    assert (task.has_reference, task.bad_outputs, task.notes, taught) == (
        False,
        (),
        ("Wrong box.",),
        [],
    )


def test_a_group_starts_at_the_flagged_turn_and_no_later_correction_is_imitated(project):
    call = {"name": "drop", "arguments": {"box": 2}}
    (whole, branch), taught = made(
        project,
        {"verdict": "bad", "turn": 4, "corrected_call": call},
        {"verdict": "bad", "turn": 6, "correction": "Dropped two."},
    )
    assert (whole.prompt.messages, branch.prompt.messages) == (MESSAGES[:2], MESSAGES[:4])
    for task in (whole, branch):
        assert (task.reference, task.wanted_calls) == ("Dropped two.", ('drop({"box": 2})',))
        assert task.unwanted_calls == (DROP.key,)
    assert taught == ['drop({"box": 2})']


def test_episodes_can_start_at_every_turn_or_be_turned_off(project, api):
    api.post("/environment", {"branch": "all"}, "PUT")
    assert [len(it.prompt.messages) for it in made(project)[0]] == [2, 4, 6]
    api.post("/environment", {"enabled": False}, "PUT")
    found = all_tasks(project, Split.TRAIN, ["reviewer"])
    assert (found.tasks, found.not_text) == ([], 3)


def test_only_training_conversations_lend_results(project):
    project.tools.create(name="look", read_only=True)
    store(project, trace(0, split="held-out"), trace(1, split="validation"))
    assert environment_for(project, judge_for).recordings.borrowed(LOOK) is None
    store(project, trace(2, split="train"))
    assert environment_for(project, judge_for).recordings.borrowed(LOOK)


def test_every_airline_conversation_is_a_task_that_replays_exactly(project, api):
    records = json.loads(shared("data/tau-airline/gpt-4o-airline.json").read_text())
    sent = {f"{it['task_id']}-{it['trial']}": it["traj"] for it in records}
    store(project, *({"id": name, "messages": it, "split": "train"} for name, it in sent.items()))
    api.post("/environment", {"user": "recorded", "max_turns": 100}, "PUT")
    tasks = all_tasks(project, Split.TRAIN, []).tasks
    assert (len(tasks), len({it.id for it in tasks}), len(tasks[0].prompt.tools)) == (200, 200, 14)
    for read_only in ([], ["get_user_details", "get_reservation_details", "search_direct_flight"]):
        for name in read_only:
            project.tools.create(name=name, read_only=True)
        episodes = [Episode(task) for task in tasks]
        environment_for(project, judge_for).play(recorded_agent, episodes)
        assert {it.task.trace_id: it.messages for it in episodes} == sent
        assert {it.ending for it in episodes} == {"finished"}


def test_no_turn_trains_on_a_question_that_is_also_held_out(project):
    other = [*MESSAGES[:2], *calling(LOOK, "dog"), MESSAGES[-1]]
    store(project, {"id": "held", "messages": other, "tools": TOOLS, "split": "held-out"})
    assert made(project, {"verdict": "good"}, {"verdict": "bad", "turn": 6}) == ([], [])


def test_an_end_users_word_on_a_turn_does_not_overrule_a_reviewers_on_the_whole(project):
    labels = [{"verdict": "bad", "source": "reviewer"}, {"verdict": "good", "turn": 4}]
    store(project, trace(0, split="train", labels=labels))
    found = all_tasks(project, Split.TRAIN, ["reviewer", "user"])
    assert (found.tasks[0].reference, found.demonstrations) == (None, [])
