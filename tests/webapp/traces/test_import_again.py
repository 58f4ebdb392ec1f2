import csv
import io
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from django.core.files.uploadedfile import SimpleUploadedFile

from learning.formats.reader import ReadOptions
from tests.spans import chat
from tests.support import shared
from tests.webapp.helpers import trace, two_turns
from webapp.cli import file_commands
from webapp.traces import importing, ingest
from webapp.traces.models import ImportJob, Label, Lookup

SHEET = "Who,Context,Question,Answer,Other,Grade,Why\nann,Be brief.,Q,A,B,good,Fine.\n"


@pytest.fixture
def run(api, tmp_path, monkeypatch):
    """Run `import` on some text, or `export` if there is none."""
    monkeypatch.setattr(file_commands.bootstrap, "prepare", lambda: None)

    def run(text, *options):
        arguments = ["--project", "shop", *options]
        if text is None:
            return CliRunner().invoke(file_commands.export, arguments, catch_exceptions=False)
        (tmp_path / "file").write_text(text)
        arguments.append(str(tmp_path / "file"))
        return CliRunner().invoke(file_commands.import_, arguments, catch_exceptions=False)

    return run


def upload(admin, data):
    return admin.post("/p/shop/imports/", {"file": SimpleUploadedFile("sheet.csv", data)}).url


def finish(admin, url, **form):
    admin.post(url, form)
    ImportJob.perform(ImportJob.objects.latest("pk").pk)
    return admin.get(url).text


def edited(export, **cells):
    rows = list(csv.DictReader(io.StringIO(export.decode("utf-8-sig"))))
    saved = io.StringIO()
    writer = csv.DictWriter(saved, list(rows[0]))
    writer.writeheader()
    writer.writerows(row | cells for row in rows)
    return saved.getvalue()


def labels():
    return list(Label.history.order_by("pk").values_list("source", "verdict", "correction", "note"))


@pytest.mark.parametrize(
    ("name", "shown", "stored"),
    [
        ("gmt-offset-a.csv", "15 Jun 2026 01:00", [("2026-06-15 01:00", "")]),
        (
            "month-first.csv",
            "1 Nov 2026 09:15",
            [
                ("2026-10-30 09:15", "c-1"),
                ("2026-10-31 09:15", "c-2"),
                ("2026-11-01 09:15", "c-1"),
                ("2026-11-02 09:15", "c-3"),
            ],
        ),
    ],
)
def test_a_sheets_times_and_users_are_previewed_and_stored(project, signed_in, name, shown, stored):
    admin = signed_in("admin")
    url = upload(admin, shared(f"data/misread/{name}").read_bytes())
    preview = admin.get(url).text
    assert shown in preview
    assert all(user in preview for _, user in stored)
    assert f"{len(stored)} stored, 0 known, 0 refused" in finish(admin, url)
    traces = project.traces.order_by("pk")
    assert [(f"{row.timestamp:%Y-%m-%d %H:%M}", row.user_id) for row in traces] == stored


def test_the_preview_asks_for_the_order_of_dates(project, signed_in):
    admin = signed_in("admin")
    sheet = b"Date,Question,Answer\n1/2/2026,Q,A\n3/4/2026,R,B\n"
    url = upload(admin, sheet)
    assert admin.get(url).text.count("either way round") == 1
    finish(admin, url, date_order="day-first")
    assert [row.timestamp.month for row in project.traces.order_by("pk")] == [2, 4]
    finish(admin, upload(admin, sheet), date_order="month-first")
    assert [row.timestamp.month for row in project.traces.order_by("pk")] == [1, 3]


@pytest.mark.parametrize("step", [1, -1])
def test_another_choice_of_columns_adds_no_trace(project, run, step):
    choices = [[], ["--column", "verdict=Grade"], ["--column", "user_id=Who"]]
    for choice in (choices * 2)[::step]:
        assert run(SHEET, *choice).exit_code == 0
    assert [row.user_id for row in project.traces.all()] == ["ann"]
    assert labels() == [("reviewer", "good", "", "")]


def test_a_choice_that_would_change_a_stored_row_is_refused_but_another_reply_is_new(project, run):
    run(SHEET)
    for column in ("system=Context", "id=Who"):
        assert "delete that trace first" in run(SHEET, "--column", column).stderr
    assert run(SHEET, "--column", "output=Other").stdout == "1 stored, 0 known, 0 refused\n"
    assert project.traces.count() == 2


def test_a_row_without_a_key_is_found_though_its_date_and_user_were_metadata(project, run):
    sheet = "Date,User,Question,Answer\n10/30/2026,ann,Q,A\n"
    run(sheet, "--column", "timestamp=", "--column", "user_id=")
    Lookup.objects.all().delete()
    assert run(sheet).stdout == "0 stored, 1 known, 0 refused\n"
    assert project.traces.get().user_id == "ann"


def test_a_newly_chosen_note_does_not_bring_back_an_overruled_verdict(api, run):
    run(SHEET, "--column", "verdict=Grade")
    trace_id = api.traces()[0]["id"]
    api.post("/feedback", {"trace_id": trace_id, "verdict": "bad", "source": "reviewer"})
    run(SHEET, "--column", "verdict=Grade", "--column", "note=Why")
    assert [verdict for _, verdict, _, _ in labels()] == ["good", "bad"]


@pytest.mark.parametrize("conversation", [trace, two_turns])
def test_our_csv_export_adds_no_label_and_overrules_none(api, run, conversation):
    first = {"id": "l1", "verdict": "good", "source": "reviewer", "note": " Fine.\r\nShort. "}
    api.post("/traces", conversation(id="t", labels=[first]))
    export = api.export("csv").decode()
    api.post("/feedback", {"trace_id": "t", "verdict": "bad", "source": "reviewer"})
    before = labels()
    assert run(export).stdout == "0 stored, 1 known, 0 refused\n"
    assert labels() == before


@pytest.mark.parametrize(
    ("options", "source"), [([], "reviewer"), (["--label-source", "user"], "user")]
)
def test_a_correction_typed_into_an_export_is_the_chosen_sources(api, run, options, source):
    judged = {"id": "l1", "verdict": "good", "source": "judge", "note": "Polite."}
    api.post("/traces", trace(id="t", labels=[judged]))
    sheet = edited(api.export("csv"), correction="Tomorrow.")
    assert run(sheet, *options).stdout == "0 stored, 1 known, 0 refused; 1 label added\n"
    assert run(sheet, *options).stdout == "0 stored, 1 known, 0 refused\n"
    assert labels() == [("judge", "good", "", "Polite."), (source, "bad", "Tomorrow.", "")]


def test_a_cancelled_import_counts_the_batch_that_it_was_storing(project, signed_in, monkeypatch):
    def cancel_and_ingest(**arguments):
        ImportJob.objects.get().cancel()
        return ingest.ingest(**arguments)

    monkeypatch.setattr(ingest, "BATCH_ENTRIES", 2)
    monkeypatch.setattr(importing, "ingest", cancel_and_ingest)
    admin = signed_in("admin")
    page = finish(admin, upload(admin, b"input,output,verdict\nA,a,good\nB,b,bad\nC,c,bad\n"))
    assert "2 stored, 0 known, 0 refused; 2 labels added" in page
    assert (project.traces.count(), ImportJob.objects.get().state) == (2, "cancelled")


def test_records_that_all_fail_alike_are_reported_once(run, signed_in, monkeypatch):
    monkeypatch.setattr(ingest, "BATCH_ENTRIES", 2)
    lines = (json.dumps({"traj": chat("Q", "A")}) + "\n") * 5
    [sentence] = run(lines).stderr.splitlines()
    assert sentence.startswith("All 5 records were refused")
    assert sentence.endswith("Try --column messages=traj.")
    assert len(run(lines + json.dumps(trace())).stderr.splitlines()) == 5

    admin = signed_in("admin")
    assert finish(admin, upload(admin, lines.encode())).count("messages=traj") == 1


def test_a_pipe_is_imported_like_a_file(project):
    reading_end, writing_end = os.pipe()
    with open(writing_end, "wb") as pipe:
        pipe.write("Date,input,output\n1/2/2026,Café,A\n13/2/2026,Q,A\n".encode("cp1252"))
    with open(reading_end, "rb"):
        path = Path(f"/dev/fd/{reading_end}")
        [progress] = importing.import_file(
            project=project, path=path, options=ReadOptions(), via=""
        )
    assert progress.counts == {"accepted": 2}
    assert "read as Windows-1252" in progress.notices[0]


def test_an_export_says_what_it_left_out_but_not_in_the_file(api, run, signed_in):
    bad = {"verdict": "bad", "source": "reviewer"}
    api.post(
        "/traces", [trace(id="a"), trace(id="b", labels=[bad]), trace(id="c", incomplete=True)]
    )
    result = run(None, "--format", "openai")
    assert [json.loads(line) for line in result.stdout.splitlines()] == [trace()]
    said = ["1 trace in the file, 2 left out.", "Flagged bad, with no correction.", "Incomplete"]
    assert all(words in result.stderr for words in said)

    viewer = signed_in("viewer")
    address = "/p/shop/traces/export/summary/?format=openai"
    assert address in viewer.get("/p/shop/").text
    assert all(words in viewer.get(address).text for words in said)
