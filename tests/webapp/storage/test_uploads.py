"""Uploads, erasure and retention with a bucket."""

import json
from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from tests.webapp.helpers import store, store_corrected, trace
from tests.webapp.storage.machines import files_in, names_in, use_empty_folder
from tests.webapp.training.running import claimed_run
from webapp.privacy.models import Erasure
from webapp.traces.models import ImportJob, Upload
from webapp.traces.uploads import remove_unneeded_files
from webapp.training.datasets import frozen_datasets


def upload(admin, user, **headers):
    file = SimpleUploadedFile("calls.jsonl", json.dumps(trace(user_id=user)).encode())
    return admin.post("/p/shop/imports/", {"file": file}, headers=headers)


def test_an_upload_is_previewed_and_imported_on_other_machines(
    project, signed_in, bucket, garage, settings
):
    admin = signed_in("admin")
    page = upload(admin, "ada").url
    use_empty_folder(settings)
    assert "Where is it?" in admin.get(page).text
    admin.post(page)
    unstarted = upload(admin, "cy").url

    with garage.away():
        assert "is away" in admin.get(unstarted).text
        for headers in ({}, {"HX-Request": "true"}):
            refusal = upload(admin, "bo", **headers)
            assert refusal.status_code == 503
            assert "is away (EndpointConnectionError). The file was not saved" in refusal.text
        ImportJob.perform(ImportJob.objects.get().pk)
        assert "This goes on when it is back." in admin.get(page).text
    ImportJob.perform(ImportJob.objects.get().pk)
    job = ImportJob.objects.get()
    assert (job.state, job.error, job.attempt, project.traces.count()) == ("done", "", 1, 1)
    assert (Upload.objects.count(), files_in(settings.HOME)) == (2, [])


def test_an_upload_that_nobody_imports_leaves_the_bucket(project, signed_in, bucket, settings):
    admin = signed_in("admin")
    upload(admin, "ada")
    Upload.objects.update(created_at=timezone.now() - timedelta(days=2))
    upload(admin, "bo")
    settings.STRANDED_SECONDS = -60
    remove_unneeded_files()
    assert names_in(bucket, "uploads") == [Upload.objects.get().stored_as.hex]


def test_an_erasure_waits_for_the_store_and_then_reaches_every_copy(
    project, api, signed_in, bucket, garage, settings
):
    store_corrected(project, 12)
    store(project, trace("I am Lovelace", user_id="ada", split="train"))
    frozen_datasets(run := claimed_run(project))
    assert b"Lovelace" in bucket.read(run.datasets_stored_as)
    admin = signed_in("admin")
    upload(admin, "ada")
    upload(admin, "bo")
    assert files_in(settings.HOME) == []

    use_empty_folder(settings)
    number = api.post("/erasures", {"user_id": "ada"}).json()["id"]
    with garage.away():
        Erasure.perform(number)
    report = api.get(f"/erasures/{number}").json()
    assert (report["state"], "is away" in report["error"]) == ("queued", True)

    Erasure.perform(number)
    report = api.get(f"/erasures/{number}").json()
    assert (report["state"], report["uploads"], report["cancelled_run"]) == ("done", 1, 1)
    assert bucket.walk("runs") == []
    assert names_in(bucket, "uploads") == [Upload.objects.get().stored_as.hex]
