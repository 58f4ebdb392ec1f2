import gzip
import io
import json
import subprocess
import sys
import zipfile
from datetime import datetime, time

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from learning.errors import UserError
from learning.formats import reader, workbooks
from learning.formats.entries import TraceEntry
from learning.formats.reader import ReadOptions, read_bytes
from tests.spans import chat


def read(body, **options):
    """Each record, or else the cause of its refusal."""
    body = body.encode() if isinstance(body, str) else body
    entries = read_bytes(body, ReadOptions(**options))
    return [entry.record if isinstance(entry, TraceEntry) else entry.error for entry in entries]


def dated(*cells):
    return "Date,question,answer\n" + "".join(f'"{cell}",Q,A\n' for cell in cells)


def times(body, **options):
    found = read(body, **options)
    return [row if isinstance(row, str) else f"{row.timestamp:%Y-%m-%d %H:%M}" for row in found]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


def parquet(rows):
    saved = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), saved)
    return saved.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("last", "first"), [("13/2/2026", "2026-02-01 00:00"), ("2/13/2026", "2026-01-02 00:00")]
)
def test_the_last_row_can_settle_the_order_of_dates(monkeypatch, pack, last, first):
    monkeypatch.setattr(reader, "_HEAD", 100)
    body = dated("1/2/2026", *["2026-05-05"] * 3, last).replace("Q", "Q" * 6000)
    assert times(pack(body.encode())) == [first, *["2026-05-05 00:00"] * 3, "2026-02-13 00:00"]


def test_flat_json_settles_its_dates_too():
    rows = [{"date": date, "input": "Q", "output": "A"} for date in ("1.2.26", "13.2.26")]
    assert times(json.dumps(rows)) == ["2026-02-01 00:00", "2026-02-13 00:00"]


def test_an_order_that_no_row_settles_is_asked_for_and_obeyed():
    assert "--date-order" in times(dated("1/2/2026", "3/4/2026"))[0]
    assert "--date-order" in times(dated("1/2/2026", "13/1/2026", "1/13/2026"))[0]
    assert times(dated("1/2/2026", "2026-01-02", "1/13/2026"), date_order="day-first") == [
        "2026-02-01 00:00",
        "2026-01-02 00:00",
        "The time '1/13/2026' is not day-first.",
    ]


@pytest.mark.parametrize(
    "written",
    [
        "2026-06-15 09:00:00 UTC+8",
        "2026-06-15 09:00 (UTC+08:00)",
        "2026-06-15 6:30 AM GMT +5:30",
        "2026-06-14 20:00 UTC\N{MINUS SIGN}5",
        "Mon Jun 15 2026 09:00:00 GMT+0800 (China Standard Time)",
        "Mon Jun 15 09:00:00 UTC+8 2026",
        "2026-06-15T01:00:00Z",
        "20260615010000",
    ],
)
def test_an_offset_has_the_sign_that_people_mean(written):
    assert times(dated(written)) == ["2026-06-15 01:00"]


@pytest.mark.parametrize(
    "written",
    ["2026-06-15 9:00 CST", "2026-06-15 9:00 CET+1", "2026-06-15 9:00 UTC+5.5", "June 2026"],
)
def test_a_time_that_would_be_a_guess_is_refused(written):
    assert "Write the time" in times(f"timestamp,input,output\n{written},Q,A")[0]


def test_date_time_and_user_columns_are_told_by_their_cells():
    [row] = read("Date,Time,User,Question,Answer\n10/30/2026,9:15 PM,ann,Q,A")
    assert (row.timestamp.isoformat(), row.user_id) == ("2026-10-30T21:15:00+00:00", "ann")
    [row] = read("Date,Time,User,Assistant\nfirst,1.5,Q,A")
    assert (row.timestamp, row.user_id, row.messages) == (None, "", chat("Q", "A"))
    assert row.metadata == {"Date": "first", "Time": "1.5"}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_short_file_is_decoded_rightly(encoding):
    for text in ("à demain", "perché è così", "2 €", "£5", "São", "Müller™", "It’s", "25°C ½"):
        [row] = read(f"question,answer\n{text},Yes\n".encode(encoding))
        assert row.messages == chat(text, "Yes")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("position", [4095, 300_000])
def test_the_only_accent_may_come_anywhere(encoding, position):
    text = "e" * (position - len("input,output\nQ,")) + "é!"
    [row] = read(f"input,output\nQ,{text}".encode(encoding))
    assert row.messages == chat("Q", text)


@pytest.mark.parametrize("gap", [0, 20_000])
def test_utf_8_with_a_damaged_byte_is_never_read_as_a_code_page(gap):
    answer = "A" + "a" * gap
    body = b"input,output\nQ\xe9?,A\n" + f"Q,{answer}\nOù est le café?,Là\n".encode()
    with pytest.raises(UserError, match="UTF-8 with a damaged byte"):
        read(body)
    damaged, _, whole = read(body, encoding="utf-8")
    assert (damaged, whole.messages) == ("It is not UTF-8 text.", chat("Où est le café?", "Là"))


def test_a_column_of_names_is_never_taken_for_the_input():
    [row] = read("User,Customer message,Reply\nAda King,Hello,Hi.\n")
    assert (row.user_id, row.messages) == ("Ada King", chat("Hello", "Hi."))
    with pytest.raises(UserError, match="The input could be User or Body"):
        read("User,Body,Reply\nada,Where is my parcel now?,In Leeds.\n")
    [row] = read("User,Assistant,Why\nWhere is my parcel?,In Leeds.,It was scanned there today\n")
    assert row.messages == chat("Where is my parcel?", "In Leeds.")


def test_the_libraries_that_read_files_are_not_imported_at_start_up():
    code = "import sys, learning.formats.reader; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pandas", "pyarrow", "openpyxl", "chardet"}.isdisjoint(modules)


def test_a_stray_byte_in_a_request_costs_one_record():
    good = json.dumps({"messages": chat("Café", "A")}, ensure_ascii=False)
    first, second = read(good.encode() + b"\n" + good.encode("cp1252"), only_utf_8=True)
    assert (first.messages, second) == (chat("Café", "A"), "It is not UTF-8 text.")


def test_a_workbooks_cells_are_not_retyped():
    when = datetime.fromisoformat("2026-01-02")
    rows = [
        ["Week 1"],
        [],
        ["id", "Date", "Time", "Question", "Answer", "Verdict"],
        ["007", when, time(9, 15), "NA", 1, True],
        [8, when, time(0), "a_x000D_\nb", True, False],
        [9, when, None, "Q", "#N/A"],
    ]
    first, second, third = read(workbook(Notes=[["Read me", "first"]], Rows=rows))
    assert (first.id, first.messages, first.labels[0].verdict) == ("007", chat("NA", "1"), "good")
    assert first.timestamp.isoformat() == "2026-01-02T09:15:00+00:00"
    assert (second.id, second.messages) == ("8", chat("a\nb", "TRUE"))
    assert third == "Its output is empty."


def test_a_sheet_can_be_chosen():
    body = workbook(One=[["input", "output"], ["Q", "A"]], Two=[["input", "output"], ["R", "B"]])
    assert read(body) == read("input,output\nQ,A")
    assert read(body, sheet="Two") == read("input,output\nR,B")
    with pytest.raises(UserError, match="It has: One, Two"):
        read(body, sheet="Three")


def test_a_workbook_may_not_expand_without_bound(monkeypatch):
    with pytest.raises(UserError, match="spans more than"):
        read(workbook(Wide=[{"XFD": "far"}, *[[]] * 1000, ["low"]]))

    packed = io.BytesIO(workbook(One=[["input", "output"]]))
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", " " * (2 << 20))
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(UserError, match="unpacks to more than 1 MB"):
        read(packed.getvalue())


def test_parquet_keeps_its_types_and_its_nested_messages():
    when = datetime.fromisoformat("2026-01-02T09:00+08:00")
    flat = {"input": "007", "output": "NA", "user_id": 912345678901234567, "date": when}
    first, second = read(parquet([flat, flat | {"user_id": None}]))
    assert (first.messages, first.user_id) == (chat("007", "NA"), "912345678901234567")
    assert (first.timestamp, second.user_id) == (when, "")

    for cell in (chat("Q", "A"), json.dumps(chat("Q", "A"))):
        [nested] = read(parquet([{"messages": cell}]))
        assert nested.messages == chat("Q", "A")
    with pytest.raises(UserError, match="damaged or cut off"):
        read(parquet([flat])[:-20])


@pytest.mark.parametrize(
    "record",
    [
        {"messages": chat("Q", "A")},
        {"messages": chat("Q", "A")[:1], "response": "A"},
        {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]},
    ],
)
def test_chosen_fields_apply_to_a_known_format(record):
    body = json.dumps(record | {"grade": "fail", "who": "ann", "task": 7, "better": "B"})
    columns = {"verdict": "grade", "user_id": "who", "group": "task", "correction": "better"}
    [row] = read(body, columns=columns, label_source="judge")
    [label] = row.labels
    assert (row.messages, row.user_id, row.group) == (chat("Q", "A"), "ann", "7")
    assert (label.verdict, label.correction, label.turn, label.source) == ("bad", "B", 1, "judge")
    assert row.id == read(body)[0].id


def test_a_chosen_conversation_is_obeyed_or_refused():
    body = json.dumps({"messages": chat("Q", "A"), "q": "R", "a": "B", "n": 5, "rules": "S"})
    assert read(body, columns={"input": "q", "output": "a"})[0].messages == chat("R", "B")
    assert read(body, columns={"system": "rules"})[0].messages == chat("Q", "A", system="S")
    assert read(body, columns={"id": "n"})[0].id == "5"
    assert "The column a cannot be its output" in read(body, columns={"output": "a"})[0]
    for columns, cause in [
        ({"verdict": "grade"}, "There is no column grade"),
        ({"mood": "q"}, "but not mood"),
        ({"source": "q"}, "needs one for the verdict"),
    ]:
        with pytest.raises(UserError, match=cause):
            read(body, columns=columns)


def test_a_chosen_field_may_first_occur_late():
    rows = [{"input": "Q", "output": "A"}] * 201 + [{"input": "Q", "output": "A", "grade": 0}]
    first, *_, last = read(json.dumps(rows), columns={"verdict": "grade"})
    assert (first.labels, last.labels[0].verdict) == ([], "bad")


def test_a_column_that_would_work_is_suggested():
    [cause] = read(json.dumps({"task": 1, "traj": chat("Q", "A")}))
    assert cause.endswith("Try --column messages=traj.")
    [cause] = read("question,answer,bot text\nQ,,A")
    assert cause == "Its output is empty. Try --column 'output=bot text'."
    with pytest.raises(UserError, match="Try --column output=response1"):
        read("question,source text,response1\nQ,A long passage,A")
    with pytest.raises(UserError, match="Try --column input=Frage --column output=Antwort"):
        read("Nr,Frage,Antwort\n1,Wo?,Im Lager.")


@pytest.mark.parametrize(
    ("number", "number_format", "text"),
    [
        (0.15, "0%", "15%"),
        (0.125, "0%", "13%"),
        (0.0725, "0.00%", "7.25%"),
        (1, "0%", "100%"),
        (7, "000", "007"),
        (2134, "00000", "02134"),
        (0.15, "General", "0.15"),
    ],
)
def test_a_percentage_and_a_padded_number_are_read_as_they_are_shown(number, number_format, text):
    book = openpyxl.Workbook()
    cells = {"B3": "Question", "C3": "Answer", "B5": "How much?", "C5": number}
    for place, value in cells.items():
        book.active[place] = value
    book.active["C5"].number_format = number_format
    saved = io.BytesIO()
    book.save(saved)

    [record] = read(saved.getvalue())
    assert record.messages == chat("How much?", text)
