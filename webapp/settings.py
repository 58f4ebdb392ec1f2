"""Settings, read from the environment. docs/settings.md lists them."""

import os
from pathlib import Path
from typing import Any

import dj_database_url

from learning.errors import UserError
from webapp.home import data_folder, stored_secret_key

HOME = data_folder()
_PACKAGE = Path(__file__).parent
# A checkout keeps these beside the package, and a wheel inside it.
ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

BASE_MODEL = os.environ.get("TRACEWHEEL_BASE_MODEL") or "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = os.environ.get("TRACEWHEEL_EMBEDDER") or "sentence-transformers/all-MiniLM-L6-v2"
JUDGE_URL = os.environ.get("TRACEWHEEL_JUDGE_URL", "")
JUDGE_MODEL = os.environ.get("TRACEWHEEL_JUDGE_MODEL", "")
JUDGE_API_KEY = os.environ.get("TRACEWHEEL_JUDGE_API_KEY", "")
if bool(JUDGE_URL) != bool(JUDGE_MODEL):
    raise UserError("Set both TRACEWHEEL_JUDGE_URL and TRACEWHEEL_JUDGE_MODEL, or neither.")

DATA_UPLOAD_MAX_MEMORY_SIZE = 64 << 20
HEARTBEAT_SECONDS = 2
STRANDED_SECONDS = 60
# How long a conversation must have been quiet before an online eval scores it.
QUIET_SECONDS = 10
# A retired adapter stays loaded for as long as a request may take.
DRAIN_SECONDS = 600
# Guardrails look at a unit's first call, and again at all its calls of this long.
GUARD_SECONDS = 600

SECRET_KEY = os.environ.get("TRACEWHEEL_SECRET_KEY") or stored_secret_key(HOME)
_HOSTS = [host.strip() for host in os.environ.get("TRACEWHEEL_HOSTS", "").split(",") if host]
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *_HOSTS]
CSRF_TRUSTED_ORIGINS = [f"https://{host}" for host in _HOSTS]


def _database() -> dict[str, Any]:
    url = os.environ.get("DATABASE_URL")
    if not url:
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": HOME / "tracewheel.sqlite3",
            "OPTIONS": {
                # Without both of these, concurrent writers fail where they should wait.
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
                "init_command": (
                    "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-32768; "
                    # Index pages change again and again, so rarer checkpoints write fewer.
                    "PRAGMA wal_autocheckpoint=16384; PRAGMA temp_store=MEMORY"
                ),
            },
        }
    if not url.startswith(("postgres://", "postgresql://")):
        raise UserError("DATABASE_URL must begin with postgresql://. Unset it to use SQLite.")
    try:
        database = dict(dj_database_url.parse(url, conn_health_checks=True))
    except ValueError as error:
        raise UserError("DATABASE_URL is not a valid URL: percent-encode its password.") from error
    options: Any = database.setdefault("OPTIONS", {})
    options["pool"] = {"min_size": 1, "max_size": 16, "timeout": 5}
    return database


DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CELERY_BROKER_URL = os.environ.get("CELERY_BROKER_URL") or "filesystem://localhost"
if CELERY_BROKER_URL.startswith("filesystem://"):
    CELERY_BROKER_TRANSPORT = "webapp.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": str(HOME / "broker"),
        "data_folder_out": str(HOME / "broker"),
        "control_folder": str(HOME / "broker" / "control"),
        "polling_interval": 0.1,
    }
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_TASK_IGNORE_RESULT = True
# The database owns job state, and a late acknowledgement would redeliver an hours-long task.
CELERY_TASK_ACKS_LATE = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BEAT_SCHEDULE_FILENAME = str(HOME / "beat-schedule")
CELERY_BEAT_SCHEDULE = {
    name: {"task": f"webapp.{name}", "schedule": 5, "options": {"expires": 5}}
    for name in (
        *(f"{app}.tasks.sweep" for app in ("traces", "rubrics", "evals", "training", "releases")),
        "releases.tasks.check_replicas",
    )
}

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "template_partials",
    "ninja",
    "webapp.projects",
    "webapp.traces",
    "webapp.deployments",
    "webapp.rubrics",
    "webapp.review",
    "webapp.evals",
    "webapp.training",
    "webapp.releases",
    "webapp.gateway",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "webapp.spool.read_your_calls",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": ["webapp.filters"],
        },
    }
]
ROOT_URLCONF = "webapp.urls"
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
TIME_ZONE = "UTC"

AUTH_USER_MODEL = "projects.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]
LOGIN_URL = "sign-in"
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "projects"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}},
}
