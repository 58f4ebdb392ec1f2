from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from webapp.api import api
from webapp.projects import views as projects
from webapp.releases import views as releases
from webapp.review import views as review
from webapp.rubrics import views as rubrics
from webapp.traces.views import connect, finding, imports
from webapp.training import views as training

project_pages = [
    path("", finding.trace_list, name="traces"),
    path("traces/by-id/", finding.by_id, name="trace-by-id"),
    path("traces/export/", finding.export, name="export"),
    path("traces/bulk/", finding.bulk, name="bulk"),
    path("traces/bulk/<int:pk>/", finding.bulk_job, name="bulk-job"),
    path("traces/bulk/<int:pk>/cancel/", finding.cancel_bulk_job, name="bulk-cancel"),
    path("traces/<int:pk>/raw/", finding.raw, name="trace-raw"),
    path("connect/", connect.connect, name="connect"),
    path("connect/refused/<int:pk>/", connect.refused_record, name="refused"),
    path("imports/", imports.imports, name="imports"),
    path("imports/<int:pk>/", imports.import_page, name="import"),
    path("imports/<int:pk>/cancel/", imports.cancel_import, name="import-cancel"),
    path("traces/<int:pk>/", review.conversation, name="conversation"),
    path("traces/<int:pk>/flag/", review.flag, name="flag"),
    path("review/", review.next_conversation, name="review"),
    path("rubric/", rubrics.editor, name="rubric"),
    path("runs/", training.run_list, name="runs"),
    path("runs/retrain/", training.retrain, name="retrain"),
    path("runs/<int:number>/", training.run_page, name="run"),
    path("runs/<int:number>/curve/", training.curve, name="run-curve"),
    path("runs/<int:number>/cancel/", training.cancel, name="run-cancel"),
    path("releases/", releases.release_list, name="releases"),
    path("releases/open/", releases.open_, name="release-open"),
    path("releases/<int:number>/", releases.release_page, name="release"),
    path("releases/<int:number>/promote/", releases.promote, name="release-promote"),
    path("releases/<int:number>/stop/", releases.stop, name="release-stop"),
    path("settings/", projects.settings_page, name="settings"),
    path("settings/keys/", projects.add_key, name="key-add"),
    path("settings/keys/<int:pk>/revoke/", projects.revoke_key, name="key-revoke"),
    path("settings/members/", projects.add_member, name="member-add"),
]

urlpatterns = [
    path("", projects.project_list, name="projects"),
    path("healthz", projects.health),
    path("setup/<str:token>/", projects.first_admin, name="setup"),
    path("sign-in/", LoginView.as_view(template_name="projects/sign_in.html"), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("p/<slug:name>/", include(project_pages)),
    path("api/v1/", api.urls),
]
