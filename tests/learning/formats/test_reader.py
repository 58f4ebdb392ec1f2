import gzip
import json
import tracemalloc

import pytest

from learning.errors import UserError
from learning.formats import json_stream, reader
from learning.formats.entries import TraceEntry
from learning.formats.reader import Reader, ReadOptions, read_bytes
from tests.spans import chat

SHEET = 'Question,Answer,Verdict,Correction\nCafé?,Oui,good,\n"Two\nlines, one cell",No,bad,Yes\n'


def line(text, **fields):
    return json.dumps({"messages": chat(text, 'A "b" ]}\\'), **fields}, ensure_ascii=False)


def read(body, **options):
    body = body.encode() if isinstance(body, str) else body
    return list(read_bytes(body, ReadOptions(**options)))


def records(body, **options):
    return [entry.record for entry in read(body, **options)]


def outline(body, **options):
    return [
        entry.record.messages[0]["content"] if isinstance(entry, TraceEntry) else entry.error
        for entry in read(body, **options)
    ]


@pytest.fixture(params=[7, 1 << 16])
def any_chunk_size(request, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", request.param)
    monkeypatch.setattr(reader, "_HEAD", request.param)


@pytest.mark.parametrize(
    "saved",
    [
        SHEET.encode("utf-8-sig"),
        SHEET.encode("utf-16"),
        SHEET.encode("cp1252"),
        gzip.compress(SHEET.encode()),
        SHEET.replace("\n", "\r\n"),
        SHEET.replace("\n", "\r"),
        "sep=;\n" + SHEET.replace(",", ";").replace("; one", ", one"),
        SHEET.replace(",", "\t").replace("\t one", ", one"),
        "[Draft] Review, week 51\n\n,,,\n" + SHEET.replace('\n"Two', '\n,,,\n\n"Two'),
        SHEET.replace("Question,Answer", " QUESTION , answer").replace("good", "👍"),
    ],
    ids=range(10),
)
def test_a_sheet_reads_the_same_however_it_was_saved(saved):
    clean = records(SHEET)
    assert [[(label.verdict, label.correction) for label in record.labels] for record in clean] == [
        [("good", None)],
        [("bad", "Yes")],
    ]
    assert records(saved) == clean


def test_another_alphabet_is_detected_or_named():
    body = "input,output\nПривет,Да\n".encode("cp1251")
    assert outline(body) == ["Привет"]
    assert outline(body, encoding="utf-8") == ["It is not UTF-8 text."]
    assert outline(body, encoding="cp1251") == ["Привет"]


def test_ambiguous_columns_must_be_chosen():
    body = "prompt,answer,response,label\nQ,Old,New,billing\n"
    with pytest.raises(UserError, match="The output could be answer or response"):
        read(body)
    [record] = records(body, columns={"output": "RESPONSE"})
    assert (record.messages, record.labels) == (chat("Q", "New"), [])
    assert record.metadata == {"answer": "Old", "label": "billing"}


@pytest.mark.parametrize(
    "written", ["2026/01/15 09:30", "15.01.2026 9:30", "Jan 15 2026 10:30+01:00", "46037.395833"]
)
def test_a_date_is_read_unless_it_is_ambiguous(written):
    sure, unsure = read(f"input,output,timestamp\nQ,A,{written}\nQ,A,01/02/2026")
    assert sure.record.timestamp.isoformat() == "2026-01-15T09:30:00+00:00"
    assert "either way round" in unsure.error


def test_a_rows_label_is_on_its_reply_and_a_class_is_no_verdict():
    rows = records("turn,input,output,correction\n1,Q,A,B\n2,R,C,D\n")
    assert [row.labels[0].turn for row in rows] == [1, 1]
    assert records("input,output,label\nI hate it,negative,negative\n")[0].labels == []


def test_flat_json_finds_a_late_label_and_names_a_doubt():
    plain = '{"input": "Q", "output": "A"}\n'
    judged = '{"input": "Q", "output": "A", "verdict": 0}'
    assert records(plain * 300 + judged)[-1].labels[0].verdict == "bad"
    [doubt] = outline('{"question": "Add.", "input": "1, 2", "output": "3"}')
    assert "The input could be question or input" in doubt


def test_a_bad_row_costs_no_other():
    body = 'input,output,verdict\nA,a\n"Open,b\nC,c,maybe\nD,,good\nE,e,good,extra\nF,f\n'
    entries = read(body)
    assert [entry.line for entry in entries] == [2, 3, 4, 5, 6, 7]
    causes = ["A", "not closed", "'maybe'", "output is empty", "more cells", "F"]
    assert all(cause in found for cause, found in zip(causes, outline(body), strict=True))


@pytest.mark.parametrize("between", ["\n", "\r\n\r\n", "", ",\n"])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_records_may_be_laid_out_in_any_way(any_chunk_size, between, indent):
    texts = [json.dumps(json.loads(line(text, n=10**20)), indent=indent) for text in "ABC"]
    assert outline(between.join(texts)) == outline(f"[{','.join(texts)}]") == list("ABC")


@pytest.mark.parametrize(
    "broken",
    ['{"a": tru, "b": "]\\""}', '{"a": ' + "[" * 5000 + "]" * 5000 + "}", "7", '"text"'],
    ids=range(4),
)
@pytest.mark.parametrize("layout", ["{}\n{}\n{}\n", "[{}, {}, {}]"])
def test_a_broken_record_costs_no_other(any_chunk_size, broken, layout):
    first, error, last = read(layout.format(line("A"), broken, line("C")))
    assert (first.record.messages[0]["content"], last.record.messages[0]["content"]) == ("A", "C")
    assert (error.index, last.index) == (1, 2)
    assert error.error


def test_an_oversized_record_costs_no_other(any_chunk_size, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_RECORD", 500)
    for layout in ("{}\n{}\n{}", "[{},{},{}]"):
        found = outline(layout.format(line("A"), line("B" * 2000), line("C")))
        assert found == ["A", "It is larger than 32 MB.", "C"]
    listing = f'{{"data": [{",".join([line("B")] * 20)}], "meta": {{}}}}\n{line("C")}'
    assert outline(listing) == ["B"] * 20 + ["C"]


def test_a_file_that_is_cut_off_keeps_its_beginning():
    assert outline(f"[{line('A')},{line('B')[:30]}")[0] == "A"
    assert "cut off" in outline(f"[{line('A')},")[1]
    packed = gzip.compress("\n".join(line(str(n)) for n in range(9000)).encode())
    *kept, last = outline(packed[:-200])
    assert len(kept) > 5000
    assert "cut off" in last


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"PK\x03\x04", "save the sheet as CSV"),
        (b"Dear diary", "not JSON"),
        (b"\x1f\x8bx", "damaged"),
    ],
)
def test_other_files_are_refused_by_name(body, cause):
    with pytest.raises(UserError, match=cause):
        read(body)


@pytest.mark.parametrize("layout", ["lines", "array", "csv"])
def test_ten_times_the_file_takes_no_more_memory(tmp_path, layout):
    def peak(count):
        rows = [f"{n} {'word ' * 1000}" for n in range(count)]
        text = {
            "lines": "\n".join(map(line, rows)),
            "array": f"[{','.join(map(line, rows))}]",
            "csv": "input,output\n" + ",A\n".join([*rows, ""]),
        }[layout]
        (tmp_path / "file").write_text(text)
        tracemalloc.start()
        with (tmp_path / "file").open("rb") as stream:
            assert (
                sum(isinstance(entry, TraceEntry) for entry in Reader(stream, ReadOptions()))
                == count
            )
        return (tracemalloc.get_traced_memory()[1], tracemalloc.stop())[0]

    assert peak(1500) < 1.2 * peak(150)
