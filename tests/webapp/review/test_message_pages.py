import json
import re

from tests.webapp.helpers import store
from webapp.review.message_pages import page_of


def long_conversation(turns):
    messages = []
    for number in range(1, turns + 1):
        messages.append({"role": "user", "content": f"Question {number}."})
        messages.append({"role": "assistant", "content": f"Answer {number}."})
    return messages


def answers_in(page):
    return [int(number) for number in re.findall(r"<p>Answer (\d+)\.", page)]


def test_every_message_is_on_one_page_and_a_result_stays_with_its_call():
    call = {"id": "c", "function": {"name": "look", "arguments": "{}"}}
    step = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Found."},
    ]
    messages = [{"role": "user", "content": "Look."}, *step * 250]
    pages = [page_of(messages, asked) for asked in "123"]
    assert [position for page in pages for position in page.positions] == list(range(501))
    cards = [card for page in pages for row in page.rows() for card in row["cards"]]
    assert [card["result"] for card in cards] == ["Found."] * 250
    assert [page_of(messages, asked).number for asked in ("", "x", "0", "99")] == [1, 1, 1, 3]
    assert page_of(messages, "", otherwise_at=201).number == 2


def test_a_reply_on_a_later_page_is_flagged_there(project, signed_in):
    [trace] = store(project, {"messages": long_conversation(101)})
    client = signed_in("reviewer")
    url = f"/p/shop/traces/{trace.pk}/"
    assert answers_in(client.get(url).text) == list(range(1, 101))
    second = client.get(url, {"page": 2}).text
    assert answers_in(second) == [101]
    assert '<option value="201">Reply 101</option>' in second

    form = {"page": 2, "turn": 201, "verdict": "bad", "note": "Too late."}
    refused = client.post(f"{url}flag/", form | {"verdict": "good", "correction": "Other."})
    assert (refused.status_code, answers_in(refused.text)) == (400, [101])
    flagged = client.post(f"{url}flag/", form, follow=True).text
    assert (answers_in(flagged), "Too late." in flagged) == ([101], True)
    assert trace.labels.get().turn == 201


def test_a_queues_item_is_paged_for_its_own_reviewer_only(project, reviewer):
    store(project, {"messages": long_conversation(101)})
    ada = reviewer("ada")
    item, _ = ada.take(project.queues.create(name="all"))
    url = f"/p/shop/review/items/{item}/messages/?page=2"
    assert (len(answers_in(ada.page)), url in ada.page) == (100, True)
    assert answers_in(ada.client.get(url).text) == [101]
    assert reviewer("bob").client.get(url).status_code == 404


def test_a_comparison_opens_at_the_end_of_its_conversation(api, signed_in):
    history = long_conversation(102)[:-1]
    api.post("/comparisons", {"messages": history, "first": "Yes.", "second": "No."})
    client = signed_in("reviewer")
    page = client.get("/p/shop/review/compare/").text
    assert answers_in(page) == [101]
    query = re.search(r'href="([^"]+)">Earlier', page)[1].replace("&amp;", "&")
    assert len(answers_in(client.get(f"/p/shop/review/compare/{query}").text)) == 100


def test_very_long_texts_are_cut_off_and_never_offered_to_a_form(project, api, signed_in):
    text = "x" * 500_000 + "THE END"
    call = {"id": "c", "function": {"name": "look", "arguments": json.dumps({"for": text})}}
    messages = [
        {"role": "user", "content": text},
        {"role": "assistant", "reasoning_content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": text},
        {"role": "assistant", "content": text},
    ]
    label = {"verdict": "bad", "source": "user", "note": text, "correction": f"Not {text}"}
    record = {"messages": messages, "metadata": {"long": text}, "labels": [label]}
    [trace] = store(project, record)

    page = signed_in("reviewer").get(f"/p/shop/traces/{trace.pk}/").text
    assert "THE END" not in page
    assert page.count("more characters are not shown") == 8
    assert "[300,007 more characters are not shown" in page
    assert ('data-text="x' in page, "Approve this correction" in page) == (False, False)
    assert api.traces()[0]["messages"][-1]["content"] == text


def test_long_arguments_and_reasoning_fill_a_page_too():
    text = "x" * 200_000
    call = {"id": "c", "function": {"name": "look", "arguments": text}}
    messages = [{"role": "assistant", "reasoning_content": text, "tool_calls": [call]}] * 20
    assert page_of(messages, "").count == 4
