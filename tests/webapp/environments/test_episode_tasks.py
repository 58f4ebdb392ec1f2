import json

import numpy as np
import pytest

from learning.environments.environment import recorded_agent
from learning.environments.episode import Episode
from learning.rewards.grader import Grader
from learning.rewards.judge import judge_case
from learning.rewards.reward_model.outcomes import OutcomeModel
from learning.types import Answer, Trajectory
from learning.types.tool_calls import ToolCall
from tests import tiny
from tests.support import shared
from tests.tiny_agent import DROP, LOOK, TOOLS, calling, scripted, trace
from tests.webapp.helpers import store, tasks_of
from webapp.environments.building import environment_for
from webapp.releases.offline import held_out
from webapp.rubrics.judges import judge_for
from webapp.traces.export import export_trace
from webapp.traces.models import Split

MESSAGES = [
    *tiny.messages("drop it"),
    *calling(LOOK, "pear"),
    *calling(DROP, "dropped"),
    {"role": "assistant", "content": "Dropped."},
]


def made(project, *labels, messages=MESSAGES):
    project.tools.create(name="look", read_only=True)
    labels = [label | {"source": "reviewer"} for label in labels]
    store(
        project,
        {"id": "t", "messages": messages, "tools": TOOLS, "split": "train", "labels": labels},
    )
    found = tasks_of(project, Split.TRAIN, ["reviewer"], branches=True)
    taught = [example.reply for example in found.demonstrations]
    return found.tasks, [reply.content or reply.calls[0].key for reply in taught]


def test_a_good_conversation_gives_its_writes_its_reply_and_every_turn(project):
    [task], taught = made(project, {"verdict": "good"})
    assert (task.reference.text, task.reference.wanted_calls, task.reference.no_other_writes) == (
        "Dropped.",
        (DROP.key,),
        True,
    )
    assert taught == [LOOK.key, DROP.key, "Dropped."]


def test_a_bad_conversation_does_not_blame_its_last_turn(project):
    [task], taught = made(project, {"verdict": "bad", "note": "Wrong box."})
    assert (
        task.reference.has_right_answer,
        task.reference.bad_replies,
        task.reference.notes,
        taught,
    ) == (
        False,
        (),
        ("Wrong box.",),
        [],
    )


def test_a_judge_sees_all_of_a_failed_episode(project):
    looks = [message for _ in range(4) for message in calling(LOOK, "pear")]
    [task], _ = made(project, {"verdict": "bad"}, messages=[*MESSAGES[:2], *looks, *MESSAGES[4:]])
    shown = judge_case(task)["failed_attempt"]
    assert (len(shown), shown[8]["tool_calls"][0]["name"]) == (11, "drop")


def test_the_learned_term_tells_episodes_apart_by_their_calls(project):
    careful = [*MESSAGES[:4], MESSAGES[-1]]
    passed = {"verdict": "good", "source": "reviewer"}
    store(project, {"messages": careful, "tools": TOOLS, "split": "train", "labels": [passed]})
    tasks, _ = made(project, {"verdict": "bad"})

    def embed(texts):
        return np.array([[text.startswith("look"), text.startswith("drop")] for text in texts])

    played = [Trajectory(tuple(messages[2:])) for messages in (careful, MESSAGES)]
    model = OutcomeModel.fit(embed, tasks)
    without_drop, with_drop = model([Answer.of_episode(tasks[0], episode) for episode in played])
    assert without_drop > 0.5 > with_drop


def test_a_group_starts_at_the_flagged_turn_and_no_later_correction_is_imitated(project):
    call = {"name": "drop", "arguments": {"box": 2}}
    (whole, branch), taught = made(
        project,
        {"verdict": "bad", "turn": 4, "corrected_call": call},
        {"verdict": "bad", "turn": 6, "correction": "Dropped two."},
    )
    assert (whole.prompt.messages, branch.prompt.messages) == (MESSAGES[:2], MESSAGES[:4])
    for task in (whole, branch):
        assert (task.reference.text, task.reference.wanted_calls) == (
            "Dropped two.",
            ('drop({"box": 2})',),
        )
        assert task.reference.unwanted_calls == (DROP.key,)
    assert taught == ['drop({"box": 2})']


def test_episodes_can_start_at_every_turn_or_be_turned_off(project, api):
    api.post("/environment", {"branch": "all"}, "PUT")
    assert [len(task.prompt.messages) for task in made(project)[0]] == [2, 4, 6]
    api.post("/environment", {"enabled": False}, "PUT")
    found = tasks_of(project, Split.TRAIN, ["reviewer"])
    assert (found.tasks, found.counts.turns_left_out) == ([], {"tools_off": 3})


def test_only_training_conversations_lend_results(project):
    project.tools.create(name="look", read_only=True)
    store(project, trace(0, split="held-out"), trace(1, split="validation"))
    assert environment_for(project, judge_for).recordings.shared_result(LOOK) is None
    store(project, trace(2, split="train"))
    assert environment_for(project, judge_for).recordings.shared_result(LOOK)


def test_every_airline_conversation_is_a_task_that_replays_exactly(project, api):
    records = json.loads(shared("data/tau-airline/gpt-4o-airline.json").read_text())
    sent = {f"{record['task_id']}-{record['trial']}": record["traj"] for record in records}
    store(
        project,
        *({"id": name, "messages": messages, "split": "train"} for name, messages in sent.items()),
    )
    api.post("/environment", {"user": "recorded", "max_turns": 30}, "PUT")
    tasks = tasks_of(project, Split.TRAIN, []).tasks
    assert (len(tasks), len({task.id for task in tasks}), len(tasks[0].prompt.tools)) == (
        200,
        200,
        14,
    )
    for read_only in ([], ["get_user_details", "get_reservation_details", "search_direct_flight"]):
        for name in read_only:
            project.tools.create(name=name, read_only=True)
        episodes = [Episode(task) for task in tasks]
        environment_for(project, judge_for).run_episodes(recorded_agent, episodes)
        assert {episode.task.trace_id: episode.messages for episode in episodes} == sent
        assert {episode.ending for episode in episodes} == {"finished"}


def test_no_turn_trains_on_a_question_that_is_also_held_out(project):
    other = [*MESSAGES[:2], *calling(LOOK, "dog"), MESSAGES[-1]]
    store(project, {"id": "held", "messages": other, "tools": TOOLS, "split": "held-out"})
    assert made(project, {"verdict": "good"}, {"verdict": "bad", "turn": 6}) == ([], [])


def test_an_end_users_word_on_a_turn_does_not_overrule_a_reviewers_on_the_whole(project):
    labels = [{"verdict": "bad", "source": "reviewer"}, {"verdict": "good", "turn": 4}]
    store(project, trace(0, split="train", labels=labels))
    found = tasks_of(project, Split.TRAIN, ["reviewer", "user"])
    assert (found.tasks[0].reference.reply, found.demonstrations) == (None, [])


DROP_2, DROP_3, DROP_4 = (ToolCall("drop", {"box": box}) for box in (2, 3, 4))
MORE = [{"role": "user", "content": "And box 2?"}, *calling(DROP_2, "dropped"), MESSAGES[-1]]


def scores(project, task, *scripts):
    for script in scripts:
        environment_for(project, judge_for).run_episodes(
            scripted(*script), [episode := Episode(task)]
        )
        yield Grader(tiny.EXACT).grade([episode.answer])[0].reward


def correcting(turn, call):
    named = {"name": call.name, "arguments": call.arguments}
    return {"verdict": "bad", "turn": turn, "corrected_call": named}


@pytest.mark.parametrize(
    "labels",
    [
        [{"verdict": "good", "turn": 6}],
        [{"verdict": "bad", "turn": 6, "correction": "It is dropped."}],
        [{"verdict": "bad", "turn": 2}, {"verdict": "good", "turn": 6}],
    ],
)
def test_claiming_a_write_that_was_not_made_earns_nothing(project, labels):
    task = made(project, *labels)[0][0]
    right = labels[-1].get("correction", "Dropped.")
    assert [*scores(project, task, [DROP, right], [right])] == [1, 0]


def test_a_bad_flag_alone_rewards_no_earlier_write(project):
    assert not made(project, {"verdict": "bad", "turn": 6})[0][0].reference.has_right_answer


def test_a_corrected_write_needs_those_before_it_and_allows_no_new_one(project):
    messages = [*MESSAGES[:6], *MORE[1:]]
    task = made(project, correcting(6, DROP_3), messages=messages)[0][0]
    scripts = [DROP, DROP_3], [DROP_3], [DROP, DROP_2], [DROP, [DROP_3, DROP_4]]
    assert [*scores(project, task, *scripts)] == [1, 0, 0, 0]


def test_correcting_one_of_a_turns_calls_keeps_the_others(project):
    mail = ToolCall("mail", {})
    wrong = ToolCall("drop", {"box": 2, "how": "x"})
    right = ToolCall("drop", {"box": 2, "how": "y"})
    calls = [call.as_openai_call(str(n)) for n, call in enumerate([DROP, wrong, mail])]
    messages = [*MESSAGES[:2], {"role": "assistant", "tool_calls": calls}, MESSAGES[-1]]
    [task], _ = made(project, correcting(2, right), messages=messages)
    [lesson] = tasks_of(project, Split.TRAIN, ["reviewer"]).demonstrations
    assert lesson.reply.calls == (DROP, right, mail)
    assert task.reference.wanted_calls == (DROP.key, right.key, mail.key)


def test_a_correction_in_the_middle_rewards_the_branch_though_the_user_is_played(project, api):
    api.post("/environment", {"user": "recorded"}, "PUT")
    label = {"verdict": "bad", "turn": 6, "correction": "Done."}
    (whole, branch), _ = made(project, label, messages=[*MESSAGES, *MORE])
    assert (
        whole.reference.has_right_answer,
        *scores(project, branch, ["Done."], ["Dropped."]),
    ) == (False, 1, 0)


def test_a_good_flag_does_not_cover_what_came_later_even_after_an_export(project):
    made(project, {"verdict": "good"})
    store(project, {"id": "t", "messages": [*MESSAGES, *MORE], "tools": TOOLS})
    for _ in ("stored", "exported"):
        found = tasks_of(project, Split.TRAIN, ["reviewer"])
        assert (
            [task.reference.has_right_answer for task in found.tasks],
            len(found.demonstrations),
        ) == (
            [True, False],
            3,
        )
        exported = export_trace(project.traces.get())
        project.traces.all().delete()
        store(project, exported)


def test_conversations_that_all_open_with_a_greeting_are_each_a_task_of_the_gate(project, api):
    api.post("/environment", {"user": "recorded"}, "PUT")
    hello = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    for number in (0, 1, 2):
        messages = [*hello, *trace(number)["messages"][1:]]
        store(
            project,
            *(
                trace(number, id=f"{number}{suffix}", messages=messages, split="held-out")
                for suffix in "ab"
            ),
        )
    assert len(held_out.choose_tasks(project, [], "", True).tasks) == 3
