"""Plants a marker wherever held-out text can lie, and calls every tool."""

import pytest
from django.db import connection

from tests.webapp.helpers import store, trace
from tests.webapp.mcp_server.test_server import ids
from tests.webapp.mcp_server.test_trials import JUDGED, SHORT, tried
from webapp.rubrics.models import current_rubric

MARKER = "xylophone"
PLAIN = "harmless"
SHARED_QUESTION = "Which queue takes a lost card?"


def labelled(trace_id, word, split, question=None, reply_word=None):
    label = {"verdict": "bad", "source": "reviewer", "turn": 2, "note": word, "correction": word}
    return trace(
        question or f"About {word}?",
        f"It is {reply_word or word}.",
        id=trace_id,
        split=split,
        tags=[word],
        user_id=word,
        metadata={"answer": word},
        labels=[label],
    )


@pytest.fixture
def planted(agent, project, api):
    traces = store(
        project,
        labelled("open", PLAIN, "train"),
        labelled("secret", MARKER, "held-out"),
        labelled("asked-twice", MARKER, "held-out", SHARED_QUESTION),
        # A training trace whose correction answers a held-out prompt.
        labelled("twin", MARKER, "train", SHARED_QUESTION, f"{MARKER} too"),
    )
    words = {row.external_id: row.tags[0] for row in traces}
    api.post("/feedback", {"trace_id": "not-yet-here", "verdict": "bad", "note": MARKER})
    api.post("/pins", {"trace_id": "secret"})

    examples = [
        {"conversation": word, "reply": word, "verdict": "bad", "note": word, "trace_id": trace_id}
        for trace_id, word in words.items()
    ]
    drafted = JUDGED | {"name": "Drafted", "criterion": MARKER, "drafted_from": ["secret"]}
    assert api.post("/rubrics", {"terms": [JUDGED | {"examples": examples}, drafted]}).json()
    api.post("/rubrics", {"terms": [SHORT]})

    mixed = project.problems.create(name=PLAIN, stored_term=drafted)
    only_hidden = project.problems.create(name=MARKER)
    for row in traces:
        problem = only_hidden if row.external_id == "secret" else mixed
        problem.failures.create(project=project, label=row.labels.get(), has_note=True)

    base = project.candidates.get()
    run = project.runs.create(
        number=1,
        state="done",
        parent=base,
        rubric_version=current_rubric(project),
        sources=["reviewer"],
        config={},
        alarm={"text": "Replies grew.", "suspects": [{"trace_id": "secret", "reference": MARKER}]},
    )
    for step in range(1, 101):
        run.history.create(stage="grpo", step=step, figures={"reward": 0.5, "last_error": MARKER})
    groups = []
    for row, (trace_id, word) in zip(traces, words.items(), strict=True):
        rollouts = [{"text": f"{word} {n}", "advantage": n} for n in range(6)]
        groups.append({"trace_id": trace_id, "reference": word, "rollouts": rollouts})
        replies = [word, f"{word} " * 5]
        messages = row.messages[:-1]
        project.rollout_groups.create(
            trace_id=trace_id, messages=messages, reference=word, replies=replies
        )
    run.groups.create(step=1, groups=groups)
    return project


@pytest.mark.parametrize("scope", ["read", "admin"])
def test_no_tool_shows_held_out_text(planted, agent_with, scope):
    agent = agent_with(planted, scope)
    called = set()

    def call(tool, **arguments):
        called.add(tool)
        return agent.call(tool, **arguments)

    assert ids(call("search_traces")) == ["open"]
    [label] = call("get_trace", trace_id="open")["messages"][2]["labels"]
    assert label["untrusted_correction"] == PLAIN

    mixed, only_hidden = call("list_problems")["problems"]
    assert mixed["untrusted_name"] == PLAIN
    assert call("get_problem", problem_id=only_hidden["id"])["examples"] == []
    [example] = call("get_problem", problem_id=mixed["id"])["examples"]
    assert (example["trace_id"], example["untrusted_note"]) == ("open", PLAIN)

    assert [run["number"] for run in call("list_runs")["runs"]] == [1]
    history = call("get_run", number=1)["history"]
    assert [row["step"] for row in history] == list(range(5, 101, 5))
    groups = call("get_rollouts", number=1, step=1)["groups"]
    assert [group["withheld"] for group in groups] == [False, True, True, True]
    assert [rollout["advantage"] for rollout in groups[0]["rollouts"]] == [5, 4, 1, 0]

    judged, drafted = call("get_rubric", version=2)["terms"]
    assert [example["trace_id"] for example in judged["untrusted_term"]["examples"]] == ["open"]
    assert "drafted from a held-out trace" in drafted["withheld"][0]

    findings = tried(agent, SHORT | {"limit": 50})["findings"]
    assert (findings["labels"], findings["rollout_groups"]) == (1, 1)
    called |= {"try_rubric", "get_trial"}
    assert [row["trace_id"] for row in findings["agreement"][0]["disagreements"]] == ["open"]
    persons_trial = planted.trials.create(terms=[], author="ada", error=MARKER)
    assert "no trial" in agent.refusal("get_trial", trial_id=persons_trial.pk)

    assert called == {tool.name for tool in agent.session(lambda client: client.list_tools()).tools}
    assert MARKER not in "".join(agent.seen)


def test_a_right_guess_is_answered_like_a_wrong_one(planted, agent):
    def answers(word, trace_id):
        return [
            agent.call("search_traces", query=word, limit=1),
            agent.call("search_traces", tags=[word], label="bad"),
            agent.call("search_traces", metadata=[f"answer={word}"]),
            agent.call("search_traces", user=word, source="reviewer"),
            agent.refusal("get_trace", trace_id=trace_id, start=99),
        ]

    assert answers(MARKER, "secret") == answers("trombone", "absent") == answers(MARKER, "twin")
    assert agent.call("search_traces", label="bad", limit=1)["next_cursor"] is None


def test_a_conversation_that_only_opens_like_a_held_out_one_is_shown(agent, project):
    def conversation(trace_id, split, question, **label):
        opening = trace("Hi", "How can I help?")["messages"]
        messages = opening + trace(question, "Done.")["messages"][1:]
        labels = [{"verdict": "good", "source": "reviewer", **label}]
        return {"id": trace_id, "split": split, "messages": messages, "labels": labels}

    store(
        project,
        conversation("secret", "held-out", "Cancel order 1."),
        conversation("same-throughout", "validation", "Cancel order 1."),
        conversation("label-on-the-opening", "train", "Cancel order 2.", turn=2),
        conversation("own-turn", "train", "Cancel order 3.", turn=4),
        conversation("own-ending", "validation", "Cancel order 4."),
    )
    assert ids(agent.call("search_traces")) == ["own-ending", "own-turn"]


def test_a_label_that_was_shown_can_no_longer_move_to_held_out(agent, project):
    store(project, labelled("seen", PLAIN, "train"), trace(id="bare", split="train"))
    project.traces.update(split_fixed=False)
    agent.call("search_traces")
    assert dict(project.traces.values_list("external_id", "split_fixed")) == {
        "seen": True,
        "bare": False,
    }


def test_reading_changes_no_table(planted, agent):
    def contents():
        with connection.cursor() as cursor:
            for table in connection.introspection.table_names():
                cursor.execute(f'SELECT * FROM "{table}"')
                yield table, cursor.fetchall()

    before = dict(contents())
    for tool in ("search_traces", "list_problems", "list_runs", "get_rubric"):
        agent.call(tool)
    agent.call("get_trace", trace_id="open")
    agent.call("get_problem", problem_id=planted.problems.first().pk)
    agent.call("get_run", number=1)
    agent.call("get_rollouts", number=1, step=1)
    agent.call("try_rubric", terms=[JUDGED], validate_only=True)
    assert dict(contents()) == before


@pytest.mark.parametrize("redone", ["secret", "twin"])
def test_a_prompt_is_also_held_out_under_the_rules_that_it_is_redone_by(agent, project, redone):
    decision = project.policy_decisions.create(old="a", new="b", choice="redo", rules=["New."])
    for trace_id, split in (("secret", "held-out"), ("twin", "train")):
        record = labelled(trace_id, MARKER, split, SHARED_QUESTION)
        record["messages"][0]["content"] = "Old." if trace_id == redone else "New."
        record["tags"] = [decision.tag] if trace_id == redone else []
        store(project, record)
    assert ids(agent.call("search_traces")) == []
