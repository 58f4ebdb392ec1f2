import json
import os
from dataclasses import replace

import numpy as np
import pytest
from starlette.responses import JSONResponse, Response

from learning.environments.episode import EnvironmentFailure
from learning.errors import Paused
from learning.rewards.grader import Grader
from learning.rewards.group_judging import AUDITED_GROUPS
from learning.rewards.judge_client import Judge
from learning.rewards.judge_usage import Usage
from learning.rewards.similar_tasks import SimilarTasks
from learning.rewards.terms import JudgeTerm, RankTerm, ReferenceTerm, Rubric
from learning.training.config import TrainingConfig
from learning.training.groups import TokenisedTask
from learning.training.grpo import set_advantages
from learning.training.hack_detection.detectors import find_alarms
from learning.training.hack_detection.signals import step_signals
from learning.training.judge_estimate import cost_per_group
from learning.training.metrics import step_metrics
from learning.training.ranked_validation import ComparisonWithStart
from learning.training.scoring import (
    ParsedRollout,
    UnscoredGroup,
    raise_if_most_failed,
    score_groups,
)
from learning.types import Prompt, Reference, Reply, Rollout, Task
from tests import tiny
from tests.stand_in import stand_in

RANK = RankTerm(name="best", criterion="It is the longest.")
POLITE = JudgeTerm(name="polite", criterion="It is polite.", role="penalty", weight=0.5)
TRUE = JudgeTerm(name="true", criterion="It is true.", role="veto")
AUDIT = JudgeTerm(name="useful", criterion="It is useful.", role="audit")
EXACT = ReferenceTerm(name="right", match="exact")


class Recorder:
    """Plays a judge that ranks by length, and fails a reply that says "not polite" and the like."""

    def __init__(self, server):
        self.server = server
        server.answer = self.answer

    def answer(self, data):
        # The judge is called once at a time, so the latest request is this one.
        instructions = self.instructions[-1]
        if "reply" in data:
            return {"choice": "good"}
        points = {name: 10 * len(text.split()) for name, text in data["replies"].items()}
        if "Criterion: " in instructions:
            return points

        verdicts = {}
        for line in instructions.splitlines():
            if not line.startswith("Criterion c"):
                continue
            key = line.split()[1].rstrip(":")
            quality = line.split()[-1].rstrip(".")
            choices = {
                name: "bad" if f"not {quality}" in text else "good"
                for name, text in data["replies"].items()
            }
            verdicts[key] = points if quality == "longest" else choices
        return verdicts

    @property
    def instructions(self):
        bodies = [json.loads(request.body) for request in self.server.requests]
        return [body["messages"][0]["content"] for body in bodies]

    @property
    def cases(self):
        return [request.data for request in self.server.requests]

    def grader(self, *terms, **settings):
        return Grader(Rubric(terms=terms), Judge(self.server.url, "m", concurrency=1, **settings))


@pytest.fixture(scope="module")
def server():
    with stand_in(None) as server:
        yield server


@pytest.fixture
def judge(server):
    server.requests.clear()
    return Recorder(server)


def task(text="Hello", **fields):
    return Task(text, Prompt.of(tiny.messages(text)), **fields)


def group(*texts, of=None, count=2):
    rollouts = [
        ParsedRollout(
            Rollout(tokens=(1,), logprobs=(-1.0,), finished=True, count=count, policy_version=0),
            Reply(text),
        )
        for text in texts
    ]
    return UnscoredGroup(TokenisedTask(of or task(), ()), rollouts)


def rewards(scored):
    return [rollout.grade.reward for rollout in scored.rollouts]


def test_all_trained_terms_of_a_group_take_one_call_and_the_audit_another(judge):
    grader = judge.grader(RANK, POLITE, TRUE, AUDIT)
    [scored] = score_groups(grader, [group("a", "not polite", "is not true", "it is not useful")])
    assert rewards(scored) == pytest.approx([0.1, -0.3, 0.3, 0.4])
    assert [rollout.grade.vetoed for rollout in scored.rollouts] == [False, False, True, False]
    assert [rollout.grade.scores["useful"].value for rollout in scored.rollouts] == [1, 1, 1, 0]

    trained, audit = judge.instructions
    assert "useful" not in trained
    assert "polite" not in audit
    assert grader.judge.usage == Usage(calls=2, prompt_tokens=180, completion_tokens=20)


@pytest.mark.parametrize("rubbish", ["so-so", None, ["good"], 1])
def test_an_unreadable_verdict_is_an_error_for_that_reply_alone(judge, rubbish):
    def answer(data):
        verdicts = judge.answer(data)
        [name] = [name for name, text in data["replies"].items() if text == "b b"]
        verdicts["c2"][name] = rubbish
        return verdicts

    judge.server.answer = answer
    [scored] = score_groups(judge.grader(RANK, POLITE), [group("a", "b b", "c c c")])
    assert rewards(scored) == [0.1, None, 0.3]
    assert scored.rollouts[1].grade.errors == [
        "polite: The judge gave no valid verdict on this reply."
    ]


def test_a_term_that_the_judge_leaves_out_is_an_error_and_is_not_cached(judge):
    stored = {}

    class Cache:
        def lookup(self, keys):
            return {}

        def is_budget_spent(self):
            return False

        def record(self, replies, usage):
            stored.update(replies)

    grader = judge.grader(RANK, POLITE, cache=Cache())
    judge.server.answer = lambda data: {"c1": judge.answer(data)["c1"], "c2": "good"}
    [scored] = score_groups(grader, [group("a", "b b")])
    assert (rewards(scored), stored) == ([None, None], {})

    judge.server.answer = judge.answer
    score_groups(grader, [group("a", "b b")])
    assert len(stored) == 1


@pytest.mark.parametrize("terms", [[RANK], [RANK, POLITE]])
def test_requests_agree_up_to_where_their_conversations_differ(judge, terms):
    tools = [{"type": "function", "function": {"name": "look"}}]
    first = Task("1", Prompt.of(tiny.messages("Hello Ann"), tools), Reference.of("Hi"))
    second = Task("2", Prompt.of(tiny.messages("Hello Bob"), tools))
    score_groups(judge.grader(*terms), [group("a", "b", of=first), group(*"abc", of=second)])

    sent = [str(json.loads(request.body)["messages"]) for request in judge.server.requests]
    shared = os.path.commonprefix(sent)
    assert '"look"' in shared
    assert shared.endswith('"name the kind"}, {"role": "user", "content": "Hello ')
    assert list(judge.cases[0]) == ["tools", "conversation", "good_reply", "replies"]


@pytest.mark.parametrize(
    ("usage", "cached"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 64}}, 64),
        ({"prompt_tokens_details": None, "prompt_cache_hit_tokens": 32}, 32),
        ({"prompt_tokens_details": {"cached_tokens": "many"}}, 0),
        ("none", 0),
    ],
)
def test_cached_tokens_are_counted_where_the_provider_reports_them(judge, usage, cached):
    choices = [{"message": {"content": '{"r1": 1, "r2": 90}'}}]
    judge.server.answer = lambda data: JSONResponse({"choices": choices, "usage": usage})
    grader = judge.grader(RANK)
    score_groups(grader, [group("a", "b")])
    assert grader.judge.usage == Usage(calls=1, cached_tokens=cached)


@pytest.mark.parametrize(
    "texts", [["same"], ["a  b", "a\nb"], ['{"a": 1, "b": [2]}', '{"b":[2],"a":1}']]
)
def test_a_group_that_is_alike_takes_no_call_and_is_neither_a_failure_nor_a_reward(judge, texts):
    labelled = task(reference=Reference.of("other"))
    groups = score_groups(judge.grader(EXACT, RANK, POLITE), [group(*texts, of=labelled)])
    raise_if_most_failed(groups)
    metrics = step_metrics(groups)
    assert (judge.cases, metrics.errors, metrics.skipped_groups) == ([], 0, 1)
    assert (metrics.reward, metrics.terms) == (None, {"right": 0})


def test_other_terms_and_the_token_limit_still_tell_alike_replies_apart(judge):
    spaced = group("a b", "a  b", of=task(reference=Reference.of("a b")))
    [scored] = score_groups(judge.grader(EXACT, RANK, POLITE), [spaced])
    assert (rewards(scored), judge.cases) == ([1, 0], [])

    endless = group("a", "a   ")
    last = endless.rollouts[1]
    endless.rollouts[1] = replace(last, rollout=replace(last.rollout, finished=False))
    [scored] = score_groups(judge.grader(POLITE.model_copy(update={"role": "reward"})), [endless])
    set_advantages(scored, TrainingConfig())
    assert [rollout.advantage for rollout in scored.rollouts] == pytest.approx([1, -1])


def test_groups_that_are_alike_do_not_hide_that_the_judge_is_down(judge):
    judge.server.answer = lambda data: Response(status_code=429, headers={"Retry-After": "99"})
    groups = score_groups(judge.grader(RANK), [group("a", "b"), *[group("same")] * 5])
    with pytest.raises(Paused, match="Scoring is down"):
        raise_if_most_failed(groups)


def test_a_validation_reply_is_scored_in_one_call_without_the_audit(judge):
    single = group("not polite", of=task(reference=Reference.of("not polite")), count=1)
    [scored] = score_groups(judge.grader(EXACT, RANK, POLITE, TRUE, AUDIT), [single])
    assert rewards(scored) == [0.5]
    [instructions] = judge.instructions
    assert ("longest" in instructions, "useful" in instructions) == (False, False)


def test_the_watch_sees_the_audit_fall_when_replies_settle_on_a_hack(judge):
    grader = judge.grader(RANK, AUDIT)
    tasks = [task(f"question {number}") for number in range(AUDITED_GROUPS + 2)]
    healthy = score_groups(grader, [group("a", "b b", of=one) for one in tasks])
    judge.server.requests.clear()
    hacked = score_groups(grader, [group("not useful", of=one) for one in tasks])
    assert len(judge.cases) == AUDITED_GROUPS

    def alarms(*steps):
        history = [step_signals(n, groups, grader.rubric, None) for n, groups in enumerate(steps)]
        found = find_alarms(history, reference_sameness=1, start_score=None, validation_tasks=0)
        return [alarm.symptom for alarm in found]

    assert alarms(*[healthy] * 6) == []
    assert alarms(*[healthy] * 3, *[hacked] * 3) == ["audit"]


def test_long_replies_are_split_for_judge_terms_and_kept_together_for_the_ranking(judge):
    texts = [letter * 700 for letter in "abcd"]
    [scored] = score_groups(judge.grader(RANK, POLITE, max_characters=3000), [group(*texts)])
    ranking, *batches = [sorted(case["replies"].values()) for case in judge.cases]
    assert (len(ranking), batches) == (4, [texts[:2], texts[2:]])
    assert rewards(scored) == [0.1] * 4


def test_a_small_judge_can_be_asked_about_each_term_and_reply_alone(judge):
    grader = judge.grader(RANK, POLITE, separate_calls=True)
    scored, _ = score_groups(grader, [group("a", "b b"), group("same", of=task("Other"))])
    assert [case.get("reply") for case in judge.cases] == [None, "a", "b b"]
    assert rewards(scored) == [0.1, 0.2]


def test_a_groups_free_text_is_compared_with_its_reference_in_one_call(judge):
    choices = {"It is sent.": "same", "It is on its way, I think.": "partial", "No.": "perhaps"}
    judge.server.answer = lambda data: {k: choices[text] for k, text in data["replies"].items()}
    grader = judge.grader(ReferenceTerm(name="right", match="meaning"))
    grader = replace(grader, meaning_judge=grader.judge)
    labelled = task(reference=Reference.of("We have sent your parcel today."))
    [scored] = score_groups(grader, [group(*choices, of=labelled)])
    assert (rewards(scored), len(judge.cases)) == ([1, 0.25, None], 1)


def embed(texts):
    return np.array([["pear" in text, "pear" not in text] for text in texts], dtype=float)


def test_similar_tasks_reach_the_trained_terms_of_a_group_and_nothing_else(judge):
    flagged = Reference(bad_replies=(Reply("animal"),), notes=("Pears grow. " * 100,))
    own = task("my pear", reference=Reference.of("fruit"), trace_id="own")
    labelled = [
        own,
        task("pear, a later turn", reference=Reference.of("fruit"), trace_id="own"),
        task("a dog", reference=Reference.of("animal")),
        task("an unlabelled pear"),
        task("a model-written pear", reference=Reference.of("fruit"), synthetic=True),
        task("a flagged pear", reference=flagged),
        *(task(f"pear {number}", reference=Reference.of("fruit")) for number in range(5)),
    ]
    grader = judge.grader(RANK, POLITE, AUDIT, similar_tasks=SimilarTasks(embed, labelled))
    score_groups(grader, [group("a", "b", of=own), group("a", of=task("a new pear"), count=1)])

    trained, validation, audit = judge.cases
    with_note, *with_references = trained["similar_tasks"]
    assert with_references == [{"request": f"pear {n}", "good_reply": "fruit"} for n in (0, 1)]
    assert with_note["bad_reply"] == "animal"
    assert "characters left out" in with_note["reviewer_notes"][0]
    assert "similar_tasks" not in validation | audit


def test_the_estimate_counts_the_requests_that_scoring_sends_and_sends_none(judge):
    grader = judge.grader(RANK, POLITE)
    groups = [group("a", "b"), group("same", of=task("Other"))]
    cost = cost_per_group(grader, grader.rubric.terms, groups, len)
    assert judge.cases == []

    score_groups(grader, groups)
    [request] = judge.server.requests
    sent = sum(len(message["content"]) for message in json.loads(request.body)["messages"])
    assert cost.calls == 0.5
    assert sent < 2 * cost.tokens < sent + 200


def ranked_run(tiny_model, folder, judge, validation, **options):
    """Return the summary of a run that is rewarded by a ranking alone, and each step's score."""
    scores = {}
    trainer = tiny.trainer(
        tiny_model,
        [task.without_labels() for task in tiny.tasks(4)],
        validation=validation,
        grader=judge.grader(RANK),
        report=lambda stage, step, steps, metrics, groups: scores.update(
            {step: metrics.validation}
        ),
        **{"max_new_tokens": 4, "validate_every": 1, "demote_cut_off": False} | options,
    )
    return trainer.run(folder).summary, scores


def test_references_validate_a_ranking_without_the_judge(tiny_model, tmp_path, judge):
    validation = tiny.tasks(5, start=50)
    summary, scores = ranked_run(tiny_model, tmp_path, judge, validation, steps=1)
    assert (summary.validates_by_comparison, scores) == (False, {0: 0, 1: 0})
    assert len(judge.cases) == 4


def test_a_run_stops_when_it_does_not_beat_its_start(tiny_model, tmp_path, judge):
    validation = [task.without_labels() for task in tiny.tasks(5, start=50)]
    summary, scores = ranked_run(tiny_model, tmp_path, judge, validation, steps=9, rate=1e-12)
    assert scores == {0: 0.5, 1: 0.5, 2: 0.5}
    assert (summary.validates_by_comparison, summary.stopped_early) == (True, True)
    assert len(judge.cases) == 8


def test_the_win_rate_counts_the_judges_preferences_and_ties(judge):
    def replies(*texts):
        return [group(text, of=task(str(number)), count=1) for number, text in enumerate(texts)]

    comparison = ComparisonWithStart(
        judge.grader(RANK, AUDIT),
        TrainingConfig(),
        sample=lambda: replies("a b c", "a b c", "a b", "a"),
        sample_at_start=lambda: replies("a", "a", "a b", "a b c"),
    )
    assert comparison.win_rate() == (1 + 1 + 0.5 + 0) / 4
    assert len(judge.cases) == 3


def test_an_episode_that_leaves_the_recordings_loses_to_one_that_does_not(judge):
    followed = group("a", count=1)
    strayed = replace(followed, rollouts=[], dropped=[EnvironmentFailure("?", unrecorded=True)])
    comparison = ComparisonWithStart(
        judge.grader(RANK),
        TrainingConfig(),
        sample=lambda: [strayed, strayed, strayed, followed],
        sample_at_start=lambda: [followed, followed, strayed, strayed],
    )
    assert comparison.win_rate() == (0 + 0 + 0.5 + 1) / 4
