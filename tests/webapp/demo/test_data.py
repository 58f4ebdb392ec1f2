import pytest

from learning.errors import UserError
from webapp.demo.data import LabelledText, load_data, read_items


@pytest.mark.parametrize(
    "saved",
    [
        'text,label\n"Café, closed",office\n'.encode(),
        "Tickets\r\n\r\nLabel;Text;\r\noffice;Café, closed;\r\n;;\r\n".encode("cp1252"),
        "text\tlabel\nCafé, closed\toffice".encode("utf-16"),
        'text, label\n"Café, closed", office \n'.encode("utf-8-sig"),
    ],
)
def test_a_file_is_read_as_spreadsheets_save_it(tmp_path, saved):
    (tmp_path / "data.csv").write_bytes(saved)
    assert read_items(tmp_path / "data.csv") == [LabelledText("Café, closed", "office")]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("a,b\n1,2\n", "needs a header row"),
        ("text,label\n", "has no rows"),
        ("text,label\nHello\n", "line 2: a row needs both"),
        ("text,label\nHello, you,office\n", "line 2: too many columns"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, saved, cause):
    (tmp_path / "data.csv").write_text(saved)
    with pytest.raises(UserError, match=cause):
        read_items(tmp_path / "data.csv")


def test_a_label_takes_its_usual_letter_case(tmp_path):
    (tmp_path / "data.csv").write_text("text,label\na,PIN\nb,pin\nc,pin\n")
    assert {item.label for item in read_items(tmp_path / "data.csv")} == {"pin"}


def test_the_samples_test_messages_are_not_in_its_training_file():
    sample = load_data(None)
    assert not {item.text for item in sample.train} & {item.text for item in sample.test}


def test_json_labels_are_compared_as_json_and_keep_their_case(tmp_path):
    item = LabelledText("Rome", '{"city": "Rome", "open": true}')
    assert item.is_answered_by('{ "open":true,"city":"Rome" }')
    for wrong in ('{"city": "rome", "open": true}', '{"city": "Rome", "open": 1}', '{"city":'):
        assert not item.is_answered_by(wrong)

    file = tmp_path / "train.csv"
    file.write_text('text,label\nRome,"[""Rome""]"\nrome,"[""rome""]"\n')
    assert [item.label for item in read_items(file)] == ['["Rome"]', '["rome"]']
