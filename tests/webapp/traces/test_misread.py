"""The sample files of each kind that is easy to misread, from the import to the API."""

import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from learning.formats.reader import ReadOptions
from tests.learning.formats.shapes import outline
from tests.support import shared
from webapp.traces.importing import import_file
from webapp.traces.models import ImportJob


def said(role, text, *calls):
    return (role, text, list(calls))


def exchange(question, answer):
    return [said("user", question), said("assistant", answer)]


FIND_PARCEL = ("find_parcel", {"code": "P7"})
# For each file, its traces in order: their messages, their verdicts, and whether they are whole.
RESULTS = {
    "envelope-as-text-a.json": [
        (
            [
                said("system", "You work at a hotel desk."),
                *exchange("Is the pool open?", "Yes, until nine."),
            ],
            [],
            True,
        ),
    ],
    "tool-turns-lost-a.json": [
        (
            [
                said("user", "Where is parcel P7?"),
                said("assistant", "Let me check.", FIND_PARCEL),
                said("assistant", "It is at the Leeds depot."),
            ],
            [],
            False,
        ),
    ],
    "parts-not-read-a.jsonl": [
        (exchange("What time is breakfast?", "From seven to ten."), [], True)
    ],
    "verdicts-dropped-a.jsonl": [
        (exchange("Can I pay by cheque?", "Sorry, cards only."), ["good"], True),
        (exchange("Do you deliver?", "Go away."), ["bad"], True),
    ],
    "tool-name-as-role-a.json": [
        (
            [
                said("user", "Where is parcel P7?"),
                said("assistant", "", FIND_PARCEL),
                said("tool", "Leeds"),
                said("assistant", "It is in Leeds."),
            ],
            [],
            True,
        ),
    ],
    "dataset-refused-a.json": [
        (exchange("Put this in the past tense.\n\nI walk home.", "I walked home."), [], True),
        (exchange("Name a green fruit.", "A lime."), [], True),
    ],
    "provider-refused-a.json": [
        (exchange("Is the museum open on Monday?", "No, from Tuesday."), [], True),
    ],
    "vercel-span-a.json": [
        (
            [
                said("system", "You sell bicycles."),
                *exchange("Do you fix punctures?", "Yes, the same day."),
            ],
            [],
            True,
        ),
    ],
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_file_gives_its_right_result_however_often_it_is_imported(new_api, name):
    api = new_api()
    path = shared(f"data/misread/{name}")
    for outcome in ("accepted", "duplicate"):
        *_, progress = import_file(project=api.project, path=path, options=ReadOptions(), via="")
        assert set(progress.counts) == {outcome}
        found = [
            (
                outline(trace["messages"]),
                [label["verdict"] for label in trace["labels"]],
                not trace["incomplete"],
            )
            for trace in reversed(api.traces())
        ]
        assert found == RESULTS[name]


def test_the_columns_that_the_preview_selects_keep_alpacas_input(api, signed_in):
    admin = signed_in("admin")
    name = "dataset-refused-a.json"
    file = SimpleUploadedFile(name, shared(f"data/misread/{name}").read_bytes())
    url = admin.post("/p/shop/imports/", {"file": file}).url
    menus = re.findall(r'<select id="column-(\w+)"(.*?)</select>', admin.get(url).text, re.DOTALL)
    form = {meaning: "".join(re.findall(r'"(\w+)"\s+selected', menu)) for meaning, menu in menus}
    assert form["input"] == "instruction"

    admin.post(url, form)
    ImportJob.perform(ImportJob.objects.get().pk)
    found = [outline(trace["messages"]) for trace in reversed(api.traces())]
    assert found == [messages for messages, _, _ in RESULTS[name]]
