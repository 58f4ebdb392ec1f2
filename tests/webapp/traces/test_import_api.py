from django.core.files.uploadedfile import SimpleUploadedFile

from webapp.traces.models import ImportJob

TABLE = b"Asked;Said;Grade\nWhere is it?;On its way.;good\nWhen?;No idea.;bad\n"
OPTIONS = {"columns": {"input": "Asked", "output": "Said", "verdict": "Grade"}}


def upload(api):
    uploaded = api.upload("/imports", file=SimpleUploadedFile("calls.csv", TABLE)).json()
    assert (uploaded["size"], uploaded["state"]) == (len(TABLE), None)
    return f"/imports/{uploaded['id']}"


def test_a_table_is_previewed_and_imported_once(project, api):
    route = upload(api)
    preview = api.post(f"{route}/preview", OPTIONS).json()
    assert preview["records"][1]["messages"][-1]["content"] == "No idea."
    assert not project.traces.exists()

    api.post(f"{route}/start", OPTIONS)
    ImportJob.perform(ImportJob.objects.get().pk)
    assert api.post(f"{route}/start", OPTIONS).json() == api.get(route).json()
    assert api.get(route).json()["state"] == "done"
    assert (project.traces.count(), project.labels.filter(source="reviewer").count()) == (2, 2)


def test_a_wrong_column_starts_nothing_and_an_import_can_be_cancelled(api):
    route = upload(api)
    assert "Absent" in api.post(f"{route}/start", {"columns": {"input": "Absent"}}).json()["error"]
    assert api.get(route).json()["state"] is None
    api.post(f"{route}/start", OPTIONS)
    assert api.post(f"{route}/cancel").json()["state"] == "cancelled"
