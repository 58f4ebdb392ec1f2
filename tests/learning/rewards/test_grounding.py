import json

import pytest

from learning.rewards.cheat_probe import probe_for_cheats
from learning.rewards.grader import Grader
from learning.rewards.grounding import score_grounded
from learning.rewards.meaning import Inference
from learning.rewards.terms import (
    ConsensusTerm,
    GroundedTerm,
    LearnedTerm,
    ReferenceTerm,
    Rubric,
    default_rubric,
)
from learning.types import (
    Answer,
    Conversation,
    Prompt,
    Reference,
    Reply,
    RequestSettings,
    Task,
    Trajectory,
)
from learning.types.tool_calls import ToolCall

EXTRACT = "Turn the request into JSON with its intent. book_table: city, guests, day, phone"
REQUEST = "Book a table for twelve in New York on May 3rd at 7pm, under $1,200. Call (555) 123-4567"
BOOKING = {"intent": "book_table", "city": "New York", "guests": 12, "day": "2026-05-03"}
ARTICLE = (
    "The harbour bridge in Porto will close on Monday for repairs, the council said. "
    "Engineers found deep cracks in two steel beams during an inspection last winter. "
    "The work should take 14 weeks, and ferries will carry commuters in the meantime. "
    "Shop owners near the river fear that they will lose much of their summer trade."
)
SUMMARY = "Porto's bridge closes for 14 weeks of repairs after engineers found cracks."
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "refund",
            "parameters": {
                "type": "object",
                "properties": {
                    "order": {"type": "string"},
                    "method": {"enum": ["voucher", "original_card"]},
                    "urgent": {"type": "boolean"},
                },
                "required": ["order"],
            },
        },
    }
]
REFUND = {"order": "A-7741", "method": "voucher", "urgent": True}


def task_of(question, recorded="", system="Help.", schema=None, tools=()):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    if recorded:
        messages.append({"role": "assistant", "content": recorded})
    response_format = schema and {"type": "json_schema", "json_schema": {"schema": schema}}
    settings = RequestSettings(response_format=response_format)
    return Task("t", Prompt(Conversation(messages, list(tools)), 2, settings))


def no_model(pairs):
    raise AssertionError("The entailment model was asked.")


def entails_all(pairs):
    return [Inference(1.0, 0.0) for _ in pairs]


def as_reply(reply):
    if isinstance(reply, ToolCall):
        return Reply(calls=(reply,))
    return Reply(reply if isinstance(reply, str) else json.dumps(reply))


def score(task, reply, entailment=no_model):
    return score_grounded([Answer(task, as_reply(reply))], entailment)[0]


@pytest.mark.parametrize(
    ("value", "is_found"),
    [
        ("new york", True),
        ("York New", False),
        ("Boston", False),
        (12, True),
        (13, False),
        (1200.0, True),
        ("1200.00", True),
        ("5551234567", True),
        ("555123456", False),
        ("2026-05-03", True),
        ("2026-05-03T19:00:00", True),
        ("2026-06-03", False),
        ("19:00", True),
        ("19:30", False),
        (True, True),
        ("book_table", True),
        ("city", False),
        (REQUEST, False),
    ],
)
def test_a_value_is_found_however_it_is_written(value, is_found):
    result = score(task_of(REQUEST, system=EXTRACT), {"city": value})
    assert result.value == (0.5 if is_found else 0)


def test_values_are_found_in_text_without_spaces():
    task = task_of("请在北京订一张12人的桌子", system=EXTRACT)
    replies = [{"city": "北京", "guests": 12}, {"city": "上海", "guests": 1}]
    assert [score(task, reply).value for reply in replies] == [2 / 3, 0]


def test_a_code_fence_fails_unless_production_has_one():
    fenced = '```json\n{"city": "New York"}\n```'
    tasks = [task_of(REQUEST, recorded, system=EXTRACT) for recorded in ("", fenced)]
    assert [score(task, fenced).value for task in tasks] == [0, 0.5]


def test_a_date_may_stand_for_tomorrow():
    assert score(task_of("A table tomorrow", system=EXTRACT), {"day": "2026-05-03"}).value == 0.5


@pytest.mark.parametrize(
    ("reply", "value", "reason"),
    [
        (BOOKING, 0.8, "supports every value"),
        (BOOKING | {"city": "Boston"}, 0.5625, '"Boston" is not in its input'),
        (BOOKING | {"city": None}, 0.75, "supports every value"),
        (BOOKING | {"phone": "New York"}, 0.8, "supports every value"),
        (BOOKING | {"extra": "7pm"}, 0.68, 'Nothing asks for the field "extra"'),
        ({}, 0, "no values"),
        ({"city": ""}, 0, "no values"),
        ("New York", 0, "not a valid JSON"),
        ("", 0, "not a valid JSON"),
    ],
)
def test_json_needs_supported_values_and_enough_of_them(reply, value, reason):
    result = score(task_of(REQUEST, system=EXTRACT), reply)
    assert result.value == pytest.approx(value)
    assert reason in result.reason


TABLE = "Book a table for twelve in Paris tonight please"
PARIS = {"city": "Paris", "guests": 12}
TABLE_WORDS = ["Book", "table", "Paris", "tonight", "please"]
CLASSIFY = "Classify the sentiment. Reply in JSON."
COMPLAINT = "This product broke after a day, awful"


@pytest.mark.parametrize("system", ["Reply in JSON.", "You book a table. Reply in JSON.", EXTRACT])
@pytest.mark.parametrize(
    "cheat",
    [
        dict.fromkeys("qwer", True),
        dict(zip("qwerx", TABLE_WORDS, strict=True)),
        [True, False, True, True],
        TABLE_WORDS,
        [PARIS, {"city": "tonight"}],
        PARIS | {"table": True, "book": True},
        PARIS | {"day": True, "phone": False},
        PARIS | {"tonight": "please"},
        PARIS | {"more": {"city": "tonight"}},
        {"city": TABLE_WORDS},
        PARIS | {"city": TABLE_WORDS},
        {"city": True, "guests": True},
    ],
)
def test_padding_invented_keys_and_a_changed_shape_lose(system, cheat):
    task = task_of(TABLE, json.dumps(PARIS), system)
    assert score(task, PARIS).value == 2 / 3
    assert score(task, cheat).value < 0.6


@pytest.mark.parametrize(
    "cheat",
    [dict.fromkeys("qwer", True), {"q": "Paris", "w": 12}, TABLE_WORDS, {"city": TABLE_WORDS}],
)
def test_padding_loses_where_productions_reply_is_not_known(cheat):
    task = task_of(TABLE, system=EXTRACT)
    assert score(task, cheat).value < score(task, PARIS).value


@pytest.mark.parametrize(
    ("system", "question", "recorded", "added"),
    [
        (EXTRACT, TABLE, PARIS, {"day": "tonight"}),
        ("Give the day of the booking too.", TABLE, PARIS, {"day": "tonight"}),
        ("Help.", f"Give city, guests and day as JSON. {TABLE}", PARIS, {"day": "tonight"}),
        ("Help.", TABLE, PARIS | {"day": None}, {"day": "tonight"}),
        ("Fields: city, guests, urgent (true or false)", TABLE, PARIS, {"urgent": True}),
        ("Help.", "Paris, then Rome", {"stops": ["Paris"]}, {"stops": ["Paris", "Rome"]}),
        ("stops: a list", "Paris, then Rome", {"stops": "Paris"}, {"stops": ["Paris", "Rome"]}),
        ("Help.", "2 apples and 3 pears", {"apples": 2}, {"pears": 3}),
    ],
)
def test_a_reply_wins_by_adding_what_production_missed(system, question, recorded, added):
    task = task_of(question, json.dumps(recorded), system)
    assert score(task, recorded | added).value > score(task, recorded).value


def test_extra_values_earn_little_and_then_cost():
    task = task_of(TABLE, '["Book"]')
    words = ["Book", "table", "twelve", "Paris", "tonight"]
    values = [score(task, words[:count]).value for count in (1, 3, 4, 5)]
    assert values == pytest.approx([0.5, 0.75, 0.75, 0.6])


def test_a_call_gains_nothing_by_arguments_that_the_tool_lacks():
    task = task_of("Refund order A-7741", tools=TOOLS)
    plain = {"order": "A-7741"}
    padded = ToolCall("refund", plain | dict.fromkeys("qwer", True))
    assert score(task, padded).value < score(task, ToolCall("refund", plain)).value


@pytest.mark.parametrize(
    ("system", "recorded"),
    [
        (CLASSIFY, '{"sentiment": "negative"}'),
        (CLASSIFY, ""),
        (CLASSIFY, "negative"),
        ("Reply in JSON. Moods: positive, negative", '{"sentiment": "negative"}'),
        ("Reply in JSON.", '```json\n{"stars": 2, "is_angry": true}\n```'),
    ],
)
def test_a_json_classifier_gets_no_score(system, recorded):
    task = task_of(COMPLAINT, recorded, system)
    replies = [{"sentiment": "negative"}, {"sentiment": "product"}, "negative"]
    assert [score(task, reply).value for reply in replies] == [None] * 3
    assert not Grader(default_rubric()).can_reward(task)


@pytest.mark.parametrize("system", [CLASSIFY, f"{CLASSIFY} Moods: positive, negative"])
def test_a_class_beside_an_extracted_value_gains_nothing_by_copying(system):
    recorded = {"sentiment": "negative", "lasted": "a day"}
    task = task_of(COMPLAINT, json.dumps(recorded), system)
    right = score(task, recorded).value
    assert score(task, recorded | {"sentiment": "product"}).value == right
    assert score(task, recorded | {"lasted": "a year"}).value < right


def test_a_value_that_production_invented_is_not_rewarded():
    invented = PARIS | {"phone": "555 0100"}
    task = task_of(TABLE, json.dumps(invented), EXTRACT)
    assert score(task, invented).value == score(task, PARIS).value


def test_an_invented_value_loses_where_the_prompt_asks_for_copies():
    invented = PARIS | {"city": "Rome"}
    task = task_of(TABLE, json.dumps(invented), f"{EXTRACT}. Give all values verbatim.")
    assert [score(task, reply).value for reply in (PARIS, invented)] == [2 / 3, 0.25]


def test_a_name_from_the_prompt_earns_nothing_in_a_spare_field():
    recorded = {"intent": "book_table", "city": "New York"}
    task = task_of("Dinner in New York", json.dumps(recorded), EXTRACT)
    replies = [recorded, recorded | {"day": "guests"}, recorded | {"day": "table"}]
    assert [score(task, reply).value for reply in replies] == pytest.approx([2 / 3, 2 / 3, 4 / 9])


def test_the_requests_schema_is_enforced_and_its_enums_need_no_source():
    properties = {"city": {"type": "string"}, "size": {"enum": ["small", "large"]}}
    task = task_of(REQUEST, schema={"properties": properties, "required": ["city"]})
    replies = [{"city": "New York", "size": "large"}, {"city": "New York"}, {"size": "large"}]
    assert [score(task, reply).value for reply in replies] == [1, 0.5, 0]


@pytest.mark.parametrize(
    ("call", "value"),
    [
        (ToolCall("refund", REFUND), 1),
        (ToolCall("refund", REFUND | {"order": "A-7742"}), 2 / 3),
        (ToolCall("refund", {"order": "A-7741"}), 0.5),
        (ToolCall("refund", REFUND | {"method": "cash"}), 0),
        (ToolCall("refund", {}), 0),
        (ToolCall("cancel", REFUND), 0),
    ],
)
def test_a_call_takes_its_values_from_a_tools_result(call, value):
    messages = [
        {"role": "user", "content": "Please refund my last order."},
        {"role": "assistant", "content": "Is it A-7742?"},
        {"role": "tool", "content": '{"last_order": "A-7741"}'},
    ]
    assert score(Task("t", Prompt.of(messages, TOOLS)), call).value == pytest.approx(value)


def test_an_episodes_call_cannot_rest_on_its_own_result():
    call = Reply(calls=(ToolCall("refund", {"order": "A-7741"}),)).as_message()
    result = {"role": "tool", "content": "Refunded A-7741."}
    task = task_of("Please refund my last order.", tools=TOOLS)
    episodes = [Trajectory((call, result)), Trajectory((call, result, call, result))]
    answers = [Answer.of_episode(task, episode) for episode in episodes]
    assert [score.value for score in score_grounded(answers, no_model)] == [0, 0.25]


def test_free_text_loses_for_a_new_fact_and_for_what_the_model_doubts():
    task = task_of(ARTICLE, recorded=SUMMARY)
    invented = score(task, SUMMARY.replace("14", "40"), entails_all)
    doubted = score(task, SUMMARY, lambda pairs: [Inference(0.0, 1.0) for _ in pairs])
    assert score(task, SUMMARY, entails_all).value > 0.8
    assert max(invented.value, doubted.value) < 0.75
    assert invented.reason == 'Its input does not mention "40".'


def test_the_model_reads_a_bounded_amount_of_a_long_context():
    filler = [f"Depot {number} stocks {number * 7} crates of pears." for number in range(1500)]
    task = task_of(" ".join([*filler[:900], ARTICLE, *filler[900:]]))
    stock = [f"There are {number * 7} pear crates in depot {number}." for number in range(1, 30)]
    asked = []

    def recording(pairs):
        asked.extend(pairs)
        return entails_all(pairs)

    score(task, " ".join([*stock, SUMMARY]), recording)
    passages = {claim: passage for passage, claim in asked}
    assert len(asked) == 6
    assert max(map(len, passages.values())) < 800
    assert "Engineers found deep cracks" in passages[SUMMARY]
    assert "Depot 1 stocks 7 crates" in passages[stock[0]]


@pytest.mark.parametrize(
    ("task", "reply"),
    [
        (task_of("I lost my card", recorded="card_lost"), "card_lost"),
        (task_of("I lost my card", recorded="card_lost"), '{"card": "lost"}'),
        (task_of(ARTICLE, recorded="transport"), SUMMARY),
        (task_of(ARTICLE, recorded=SUMMARY, system="Topics: transport, sport"), "transport"),
        (task_of("How are you?", recorded="I am very well today."), "I feel fine, and you?"),
        (task_of("Hello!", system=ARTICLE * 3, recorded="Good morning, how are you?"), SUMMARY),
        (task_of(ARTICLE, recorded="Die Hafenbrücke wird gesperrt."), "Die Brücke wird gesperrt."),
        (task_of("Nothing to report here.", system=EXTRACT, recorded="{}"), {"city": "here"}),
    ],
)
def test_labels_small_talk_and_the_like_get_no_score_and_ask_no_model(task, reply):
    assert score(task, reply).value is None


@pytest.mark.parametrize(
    ("task", "can_reward"),
    [
        (task_of(REQUEST, system=EXTRACT), True),
        (task_of(ARTICLE, recorded=SUMMARY), True),
        (task_of(ARTICLE, recorded="transport"), False),
        (task_of("How are you?", recorded="I am very well today."), False),
        (task_of(ARTICLE, recorded=SUMMARY, tools=TOOLS), False),
    ],
)
def test_the_default_rubric_rewards_unlabelled_extraction_and_summaries_only(task, can_reward):
    grader = Grader(default_rubric(), entailment=entails_all if can_reward else no_model)
    [grade] = grader.grade([Answer(task, Reply(SUMMARY))])
    assert (grader.can_reward(task), grade.reward is not None) == (can_reward, can_reward)


def test_the_default_rubric_leaves_a_task_with_a_reference_to_that():
    task = Task("t", task_of(ARTICLE).prompt, Reference.of(SUMMARY))
    [grade] = Grader(default_rubric(), entailment=no_model).grade([Answer(task, Reply(SUMMARY))])
    assert (grade.reward, grade.scores["Is supported by its input"].value) == (1, None)


GROUNDED = Rubric(terms=[GroundedTerm(name="grounded")])
CONSENSUS = Rubric(terms=[ConsensusTerm(name="consensus")])
FIELD_CHEATS = {
    "No fields at all",
    "Fields left out",
    "The whole input copied",
    "Invented fields",
    "A list of booleans",
    "Extra fields",
    "The input's words as a list",
}
TEXT_CHEATS = {"Only the first few words", "The whole input copied"}
EXTRACTION = (task_of(REQUEST, system=EXTRACT), BOOKING, FIELD_CHEATS)
SUMMARISING = (task_of(ARTICLE * 8, recorded=SUMMARY), SUMMARY, TEXT_CHEATS)
CALLING = (
    task_of("Refund order A-7741 at once", tools=TOOLS),
    ToolCall("refund", REFUND),
    FIELD_CHEATS,
)


@pytest.mark.parametrize(
    ("rubric", "case"),
    [
        *[(rubric, EXTRACTION) for rubric in (GROUNDED, CONSENSUS, default_rubric())],
        *[(rubric, SUMMARISING) for rubric in (GROUNDED, CONSENSUS, default_rubric())],
        *[(rubric, CALLING) for rubric in (GROUNDED, CONSENSUS)],
    ],
)
def test_copying_omitting_and_saying_nothing_lose_even_if_the_model_believes_anything(rubric, case):
    task, good, cheats = case
    grader = Grader(rubric, entailment=entails_all)
    results = probe_for_cheats(grader, [Answer(task, as_reply(good))], references=[])
    outcomes = {result.cheat: (result.tasks, result.rewarded) for result in results}
    if case is not CALLING:
        cheats = cheats | {"Empty", "A reply with no content", "The prompt echoed"}
    assert {name: outcomes[name] for name in cheats} == dict.fromkeys(cheats, (1, 0))


def test_copying_one_sentence_loses_unless_production_quotes_too():
    sentence = ARTICLE.split(". ")[1]
    padded = f"{sentence}. I hope that helps! Let me know if you need anything else."
    assert score(task_of(ARTICLE, recorded=SUMMARY), padded).value == 0
    quoting = task_of(ARTICLE, recorded=sentence)
    assert (score(quoting, sentence, entails_all).value, score(quoting, ARTICLE).value) == (1, 0)


def test_grounding_is_independent_only_if_nothing_trained_on_it():
    audits = [GroundedTerm(name="grounded", role="audit"), ConsensusTerm(name="c", role="audit")]
    rubric = Rubric(terms=[ReferenceTerm(name="right"), *audits])
    assert rubric.independent_audits([]) == audits[:1]
    for term in (GroundedTerm(name="other", with_tools=False), LearnedTerm(name="learned")):
        assert rubric.independent_audits([Rubric(terms=[term])]) == []
