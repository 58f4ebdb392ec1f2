"""The dashboard's addresses. The gateway's and the webhook's are in `asgi`."""

from django.contrib.auth.views import LogoutView
from django.urls import include, path

from webapp.api import api, not_found
from webapp.deployments import views as deployments
from webapp.evals import views as evals
from webapp.leaderboard import views as leaderboard
from webapp.onboarding import views as onboarding
from webapp.operations import views as operations
from webapp.playground import views as playground
from webapp.privacy import views as privacy
from webapp.projects.views import accounts, projects, single_sign_on, team
from webapp.prompts import views as prompts
from webapp.releases import preferences_views, prompt_views
from webapp.releases import views as releases
from webapp.review.views import agreement, comparing, conversations, outdated, queues
from webapp.rubrics.views import drafts, editor, inspections, judge, saving
from webapp.synthetic import views as synthetic
from webapp.traces.views import connect, imports, search
from webapp.training.learning_curves import views as learning_curves
from webapp.training.views import adapters, hacks, runs, starting, thumbs

project_pages = [
    path("", search.trace_list, name="traces"),
    path("traces/by-id/", search.by_id, name="trace-by-id"),
    path("traces/export/", search.export, name="export"),
    path("traces/bulk/", search.bulk, name="bulk"),
    path("traces/bulk/<int:pk>/", search.bulk_job, name="bulk-job"),
    path("traces/bulk/<int:pk>/cancel/", search.cancel_bulk_job, name="bulk-cancel"),
    path("traces/<int:pk>/raw/", search.raw, name="trace-raw"),
    path("connect/", connect.connect, name="connect"),
    path("connect/refused/<int:pk>/", connect.refused_record, name="refused"),
    path("imports/", imports.imports, name="imports"),
    path("imports/<int:pk>/", imports.import_page, name="import"),
    path("imports/<int:pk>/cancel/", imports.cancel_import, name="import-cancel"),
    path("traces/<int:pk>/", conversations.conversation, name="conversation"),
    path("traces/<int:pk>/flag/", conversations.flag, name="flag"),
    path("traces/<int:pk>/flag/undo/", conversations.undo_flag, name="flag-undo"),
    path("review/", queues.queue_list, name="queues"),
    path("review/start/", queues.start, name="review"),
    path("review/<int:pk>/", queues.desk, name="queue"),
    path("review/<int:pk>/next/", queues.next_item, name="queue-next"),
    path("review/<int:pk>/close/", queues.close, name="queue-close"),
    path("review/items/<int:pk>/", queues.respond, name="item"),
    path("review/items/<int:pk>/messages/", queues.item_page, name="item-page"),
    path("review/items/<int:pk>/settle/", agreement.settle, name="item-settle"),
    path("review/agreement/", agreement.agreement_page, name="agreement"),
    path("review/compare/", comparing.compare, name="compare"),
    path("review/compare/gather/", comparing.gather, name="compare-gather"),
    path("review/outdated/", outdated.outdated, name="outdated"),
    path("hacks/<int:pk>/remove/", inspections.remove_hack, name="hack-remove"),
    path("rubric/", editor.editor, name="rubric"),
    path("rubric/<int:number>.yaml", editor.download, name="rubric-yaml"),
    path("rubric/save/", saving.save, name="rubric-save"),
    path("rubric/load/", drafts.load_yaml, name="rubric-load"),
    path("rubric/terms/add/", drafts.add_term, name="rubric-add-term"),
    path("rubric/terms/add-preset/", drafts.add_preset, name="rubric-add-preset"),
    path("rubric/terms/add-ready/", drafts.add_ready_terms, name="rubric-add-ready"),
    path("rubric/terms/add-drafts/", drafts.add_judge_drafts, name="rubric-add-drafts"),
    path("rubric/terms/remove/", drafts.remove_term, name="rubric-remove-term"),
    path("rubric/examples/add/", drafts.add_examples, name="rubric-add-examples"),
    path("rubric/examples/remove/", drafts.remove_examples, name="rubric-remove-examples"),
    path("rubric/<slug:kind>/start/", inspections.start, name="rubric-inspect"),
    path("rubric/<slug:kind>/<int:pk>/", inspections.card, name="inspection"),
    path("rubric/<slug:kind>/<int:pk>/cancel/", inspections.cancel, name="inspection-cancel"),
    path("judge/", judge.judge_page, name="judge"),
    path("overview/", evals.overview, name="overview"),
    path("rules/new/", evals.new_rule, name="rule-new"),
    path("rules/<int:pk>/", evals.change_rule, name="rule-change"),
    path("alerts/<int:pk>/dismiss/", evals.dismiss, name="alert-dismiss"),
    path("environment/", playground.environment, name="environment"),
    path("environment/settings/", playground.save_settings, name="environment-save"),
    path("environment/tool/", playground.tool, name="environment-tool"),
    path("environment/survey/", playground.check_fidelity, name="environment-survey"),
    path("environment/play/", playground.play, name="environment-play"),
    path("environment/episodes/<int:pk>/", playground.episode, name="episode"),
    path("leaderboard/", leaderboard.leaderboard, name="leaderboard"),
    path("leaderboard/start/", leaderboard.start, name="leaderboard-start"),
    path("prompts/", prompts.prompts, name="prompts"),
    path("prompts/optimise/", prompts.optimise, name="prompts-optimise"),
    path("prompts/gate/", prompt_views.send_prompt_to_gate, name="prompts-gate"),
    path("prompts/selection/", prompts.add_selection, name="prompts-selection"),
    path("studies/<str:kind>/<int:pk>/cancel/", prompts.cancel, name="study-cancel"),
    path("synthetic/", synthetic.synthetic, name="synthetic"),
    path("synthetic/write/", synthetic.write, name="synthetic-write"),
    path("synthetic/<int:pk>/", synthetic.review, name="synthetic-review"),
    path("runs/", runs.run_list, name="runs"),
    path("runs/retrain/", starting.retrain, name="retrain"),
    path("runs/new/", starting.new_run, name="run-new"),
    path("runs/forecasts/<int:pk>/", starting.forecast, name="run-forecast"),
    path("runs/schedule/", starting.schedule, name="run-schedule"),
    path("runs/thumbs/", thumbs.turn_on, name="run-thumbs"),
    path("runs/curves/start/", learning_curves.start, name="learning-curve-start"),
    path("runs/curves/<int:pk>/", learning_curves.curve_page, name="learning-curve"),
    path("runs/curves/<int:pk>/cancel/", learning_curves.cancel, name="learning-curve-cancel"),
    path("runs/compare/", runs.compare, name="runs-compare"),
    path("runs/plots/", runs.plots, name="run-plots"),
    path("runs/<int:number>/", runs.run_page, name="run"),
    path("runs/<int:number>/rollouts/", runs.step_page, name="run-step"),
    path("runs/<int:number>/cancel/", runs.cancel, name="run-cancel"),
    path("runs/<int:number>/resume/", runs.resume, name="run-resume"),
    path("runs/<int:number>/alarm/", hacks.alarm, name="run-alarm"),
    path("runs/<int:number>/confirm/", hacks.confirm, name="run-confirm"),
    path("runs/<int:number>/restart/", hacks.restart, name="run-restart"),
    path("adapters/<int:pk>/", adapters.adapter_page, name="adapter"),
    path("adapters/<int:pk>/download/", adapters.download, name="adapter-download"),
    path("releases/", releases.release_list, name="releases"),
    path("releases/open/", releases.send_to_gate, name="release-open"),
    path("releases/<int:number>/", releases.release_page, name="release"),
    path("releases/<int:number>/promote/", releases.promote, name="release-promote"),
    path("releases/<int:number>/stop/", releases.stop, name="release-stop"),
    path("releases/<int:number>/live/", releases.go_live, name="release-live"),
    path("releases/<int:number>/override/", releases.override, name="release-override"),
    path("releases/<int:number>/rollback/", releases.roll_back, name="release-rollback"),
    path("releases/<int:number>/blind/", releases.compare_blind, name="release-blind"),
    path("releases/start/", releases.set_first_champion, name="champion-start"),
    path("releases/resume/", releases.resume_promotion, name="promotion-resume"),
    path("traces/<int:pk>/pin/", releases.pin, name="pin"),
    path("pins/<int:pk>/remove/", releases.unpin, name="unpin"),
    path("deployments/", deployments.deployment_list, name="deployments"),
    path("deployments/base-models/", deployments.base_models, name="base-models"),
    path("deployments/providers/", deployments.add_provider, name="provider-add"),
    path("deployments/fallback/", deployments.set_fallback, name="fallback-set"),
    path("deployments/<int:pk>/replicas/", deployments.set_replica, name="replica-set"),
    path("deployments/<int:pk>/prices/", deployments.set_prices, name="prices-set"),
    path("replicas/<int:pk>/remove/", deployments.remove_replica, name="replica-remove"),
    path("settings/", preferences_views.settings_page, name="settings"),
    path("settings/keys/", team.add_key, name="key-add"),
    path("settings/keys/<int:pk>/revoke/", team.revoke_key, name="key-revoke"),
    path("settings/members/", team.add_member, name="member-add"),
    path("settings/members/<int:pk>/remove/", team.remove_member, name="member-remove"),
    path("settings/people/", team.team, name="people"),
    path("settings/invitations/", team.invite, name="invite"),
    path("settings/invitations/<int:pk>/", team.withdraw_invitation, name="invitation-withdraw"),
    path("settings/audit/", projects.audit_log, name="audit"),
    path("settings/privacy/", privacy.privacy, name="privacy"),
    path("settings/privacy/erase/", privacy.erase, name="erase"),
]

urlpatterns = [
    path("", onboarding.project_list, name="projects"),
    path("healthz", projects.health, name="healthz"),
    path("setup/<str:token>/", accounts.first_admin, name="setup"),
    path("invitations/<str:token>/", accounts.invitation, name="invitation"),
    path("sign-in/", accounts.sign_in, name="sign-in"),
    path("oidc/", single_sign_on.begin_single_sign_on, name="oidc"),
    path("oidc/callback/", single_sign_on.end_single_sign_on, name="oidc-callback"),
    path("password/", accounts.change_password, name="password"),
    path("operations/", operations.overview, name="operations"),
    path("operations/lost-calls/dismiss/", operations.dismiss_loss, name="lost-calls-dismiss"),
    path("operations/<slug:kind>/<int:pk>/retry/", operations.retry, name="job-retry"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("p/<slug:name>/", include(project_pages)),
    path("api/v1/", api.urls),
]

handler404 = not_found
