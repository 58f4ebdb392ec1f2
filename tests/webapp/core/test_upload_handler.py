import tempfile

from django.core.files.uploadedfile import SimpleUploadedFile


def test_a_large_upload_has_no_name_on_disk_for_a_killed_process_to_leave(
    rf, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    content = b"I am Lovelace. " * 300_000
    request = rf.post("/", {"file": SimpleUploadedFile("calls.jsonl", content)})

    with request.FILES["file"] as file:
        assert list(tmp_path.iterdir()) == []
        assert (file.name, file.size) == ("calls.jsonl", len(content))
        assert b"".join(file.chunks()) == content
