"""Judges, simulators and writers that think first, are cut off, or refuse a setting."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from starlette.responses import JSONResponse

from learning.environments.episode import Episode
from learning.environments.replay import Recordings
from learning.environments.simulation import simulate_tools, simulate_users
from learning.errors import UserError
from learning.prompts.optimiser import optimise_prompt
from learning.rewards.grader import Grader
from learning.rewards.judge import score_judged
from learning.rewards.judge_client import OUT_OF_BUDGET, Judge
from learning.rewards.judge_replies import JudgeReply, parse_json_object
from learning.rewards.terms import JudgeTerm
from tests import tiny
from tests.stand_in import stand_in
from tests.support import shared
from tests.tiny_agent import LOOK, conversation, task

TERM = JudgeTerm(name="right", criterion="Is it right?")
TASK = task(conversation(0))
GOOD = '{"choice": "good"}'
BAD = '{"choice": "bad"}'


def sample(name):
    return json.loads(shared(f"data/misread/{name}").read_text())


def said(content, reason="stop", **fields):
    choice = {"message": {"content": content, **fields}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"completion_tokens": 10}}


def refusal(message):
    return JSONResponse({"error": {"message": message}}, 400)


THINKING = said(None, "length", reasoning_content="First I")


@contextmanager
def model(respond):
    """`respond` takes a whole request, and gives a completion. One request comes at a time."""
    sent = []

    def answer(_):
        sent.append(json.loads(server.requests[-1].body))
        response = respond(sent[-1])
        return JSONResponse(response) if isinstance(response, dict) else response

    with stand_in(answer) as server:
        yield SimpleNamespace(url=server.url, sent=sent)


def limits(server):
    return [request.get("max_completion_tokens") for request in server.sent]


class Cache:
    def __init__(self, calls=100):
        self.replies = {}
        self.calls_left = calls

    def lookup(self, keys):
        return {key: self.replies[key] for key in keys if key in self.replies}

    def is_budget_spent(self):
        return self.calls_left <= 0

    def record(self, replies, usage):
        self.replies |= replies
        self.calls_left -= usage.calls


def judged(server, **settings):
    [score] = score_judged(Judge(server.url, "m", **settings), TERM, [tiny.answer(TASK, "4")])
    return score


def test_the_sample_with_only_a_closing_think_tag_is_read():
    response = sample("judge-reply-a.json")
    with model(lambda _: response) as server:
        score = judged(server)
    assert (score.value, score.reason) == (1, "It is courteous.")


def test_the_sample_that_spent_its_tokens_gets_more_room_and_the_next_call_starts_with_it():
    cap = sample("judge-cap-a.json")

    def respond(request):
        return said(cap["then"]) if request["max_completion_tokens"] >= cap["needs_tokens"] else cap

    with model(respond) as server:
        assert [judged(server).value for _ in range(2)] == [1, 1]
    assert limits(server) == [1000, 4000, 4000]


@pytest.mark.parametrize(
    "content",
    [
        f"Maybe {BAD}.</think>{GOOD}",
        f"It quotes </think> and {BAD}.\n</think>\n```json\n{GOOD}\n```",
        f"<thought>Maybe {BAD}.</thought>{GOOD}",
        f"[THINK]Maybe {BAD}.[/THINK]{GOOD}",
        f"<|channel|>analysis<|message|>{BAD}<|end|><|channel|>final<|message|>{GOOD}",
        f'I answer as {{"choice": ...}}, so {GOOD} {{done}}',
        '{"reason": "It leaks </think> tags.", "choice": "good"}',
        [{"type": "thinking", "thinking": [{"text": BAD}]}, {"type": "text", "text": GOOD}],
    ],
)
def test_reasoning_is_never_taken_for_the_answer(content):
    assert parse_json_object(JudgeReply.of(said(content)).answer)["choice"] == "good"


@pytest.mark.parametrize("answer", [f"{BAD} or {GOOD}", f'{{"example": {GOOD}, "choi'])
def test_an_answer_that_could_mean_either_is_not_read(answer):
    with pytest.raises(ValueError, match=r"exactly one|Unterminated"):
        parse_json_object(answer)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (THINKING, "reasoning"),
        (said("", "length"), "reasoning"),
        (said(f"<think>Maybe {GOOD}", None), "reasoning"),
        (said(f"{GOOD} Or rather", "MAX_TOKENS"), "did not come to an end"),
    ],
)
def test_a_reply_that_stays_cut_off_is_an_error_that_is_paid_for_and_not_cached(response, cause):
    cache = Cache()
    with model(lambda _: response) as server:
        score = judged(server, cache=cache)
    assert limits(server) == [1000, 4000, 16_000, 32_000]
    assert (score.value, score.retryable, cache.replies, cache.calls_left) == (None, False, {}, 96)
    assert "cut off, even with a limit of 32,000 tokens" in score.error
    assert cause in score.error


def test_asking_again_stops_at_the_budget_and_soon_for_a_rambling_built_in_model():
    with model(lambda _: said("And so", "length")) as server:
        assert judged(server, cache=Cache(calls=1)).error == OUT_OF_BUDGET
        assert "cut off" in judged(server, fixed_choices=True).error
    assert limits(server) == [1000, 1000, 4000]


def test_a_filtered_reply_is_an_error_at_once():
    with model(lambda _: said(GOOD, "content_filter")) as server:
        assert "content filter" in judged(server).error
    assert len(server.sent) == 1


def test_refused_fields_are_remembered_and_the_limit_takes_its_older_name():
    def respond(request):
        for name in ("max_completion_tokens", "temperature"):
            if name in request:
                return refusal(f"Unsupported parameter: '{name}'.")
        return said(GOOD)

    with model(respond) as server:
        assert [judged(server).value for _ in range(2)] == [1, 1]
    assert len(server.sent) == 4
    assert server.sent[-1].keys() == {"model", "messages", "response_format", "max_tokens"}


def test_a_limit_that_is_too_high_is_left_out_of_that_call_alone():
    def respond(request):
        limit = request.get("max_completion_tokens")
        if limit is None:
            return said(GOOD)
        return refusal("max_tokens is too large: at most 2048.") if limit > 2048 else THINKING

    with model(respond) as server:
        assert [judged(server).value for _ in range(2)] == [1, 1]
    assert limits(server) == [1000, 4000, None, 4000, None]


def test_a_cut_off_simulation_is_no_result():
    cache = Cache()
    episode = Episode(TASK)
    with model(lambda _: said('{"items": ["pe', "length")) as server:
        llm = Judge(server.url, "m", cache=cache)
        failures = simulate_tools(llm, Recordings([], lambda _: True), [(episode, LOOK)])
        failures += simulate_users(llm, [episode])
    assert ["cut off" in failure.reason for failure in failures] == [True, True]
    assert cache.replies == {}


def optimised(server, tried, prompt_tokens=50):
    tasks = tiny.tasks(6)

    def evaluate(prompt, batch):
        tried.append(prompt)
        answers = [
            tiny.answer(each, each.reference.text if "yes" in prompt else "no") for each in batch
        ]
        return list(zip(answers, Grader(tiny.EXACT).grade(answers), strict=True))

    return optimise_prompt(
        prompt="Answer.",
        tasks=tasks,
        validation=tasks,
        evaluate=evaluate,
        llm=Judge(server.url, "m"),
        replies_left=lambda: 0 if len(tried) > 3 else 100,
        prompt_tokens=prompt_tokens,
    )


def test_the_sample_of_a_cut_off_writer_never_becomes_a_prompt():
    response = sample("optimiser-cut-off-a.json")
    tried = []
    with model(lambda _: response) as server, pytest.raises(UserError, match="cut off"):
        optimised(server, tried)
    assert set(tried) == {"Answer."}


def test_a_writers_reasoning_stays_out_of_its_prompt_and_the_prompt_within_its_limit():
    written = said("A draft:\n```\nSay no.\n```\n</think>\n```\nSay yes.\n```")
    with model(lambda request: written) as server:
        assert optimised(server, []).prompt == "Say yes."
        with pytest.raises(UserError, match="longer than prompt_tokens"):
            optimised(server, [], prompt_tokens=1)
