"""An erasure finds its user in every kind of uploaded file."""

import gzip
import io
import zipfile

import openpyxl
import pandas
import pytest

from learning.formats.reader import ReadOptions
from tests.webapp.privacy.erasing import erased, is_kept
from webapp.traces.models import ImportJob, Lookup
from webapp.traces.uploads import save_upload, start_import

HEADER = ["User ID", "Input", "Output"]


@pytest.fixture(autouse=True)
def own_folder(settings, tmp_path):
    settings.HOME = tmp_path


def upload(project, data):
    return save_upload(project=project, name="file", chunks=[data], actor="test")


def workbook(user, state="visible"):
    """Return a workbook that names the user only on its second sheet."""
    book = openpyxl.Workbook()
    second = book.create_sheet("March")
    second.sheet_state = state
    for sheet, sender in ((book.active, "eve"), (second, user)):
        sheet.append(HEADER)
        sheet.append([sender, "Hi", "Hello"])
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def hidden_sheet(user):
    return workbook(user, state="hidden")


def parquet(user):
    return pandas.DataFrame([[user, "Hi", "Hello"]], columns=HEADER).to_parquet(compression="gzip")


def zipped_sheet(user):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("chats.csv", f"{','.join(HEADER)}\n{user},Hi,Hello\n")
    return file.getvalue()


def cut_off_log(user):
    return gzip.compress(f"A call from {user}\n".encode() * 100_000)[:-8]


@pytest.mark.parametrize(
    ("make", "user"),
    [
        (workbook, 42),
        (workbook, "o'neil&co@example.org"),
        (hidden_sheet, "Zoë"),
        (parquet, 42),
        (parquet, "ada@example.org"),
        (zipped_sheet, "ada"),
        (cut_off_log, "ada@example.org"),
    ],
)
def test_a_packed_file_goes_only_if_it_names_the_user(project, api, make, user):
    theirs = upload(project, make(user))
    other = upload(project, make("bo"))
    report = erased(api, str(user))
    assert (report["state"], report["uploads"]) == ("done", 1)
    assert (is_kept(theirs), is_kept(other)) == (False, True)


def test_the_hashes_of_an_imported_row_go_with_its_user(project, api):
    file = upload(project, parquet("ada"))
    ImportJob.perform(start_import(upload=file, options=ReadOptions(), actor="test").pk)
    assert Lookup.objects.exists()
    assert erased(api, "ada")["traces"] == 1
    assert (Lookup.objects.exists(), is_kept(file)) == (False, False)
