"""Settings, read from the environment. docs/settings.md lists them."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

import dj_database_url

from learning.clients.address_guard import allowed_networks
from learning.errors import UserError
from webapp.core.data_folder import DATABASE_FILE, data_folder, stored_secret_key
from webapp.core.queues import JobQueue


def _count(name: str, default: int, least: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < least:
        raise UserError(f"{name} must be a whole number of at least {least}.")
    return int(text)


def _choice(name: str, *choices: str) -> str:
    if (text := os.environ.get(name, "").lower() or choices[0]) not in choices:
        raise UserError(f"{name} must be one of {', '.join(choices)}.")
    return text


HOME = data_folder()
_PACKAGE = Path(__file__).parent
# A checkout keeps these beside the package, and a wheel inside it.
ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

BASE_MODEL = os.environ.get("TRACEWHEEL_BASE_MODEL") or "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = os.environ.get("TRACEWHEEL_EMBEDDER") or "sentence-transformers/all-MiniLM-L6-v2"
ENTAILMENT_MODEL = (
    os.environ.get("TRACEWHEEL_ENTAILMENT_MODEL") or "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
)
UPSTREAM = os.environ.get("TRACEWHEEL_UPSTREAM", "").rstrip("/")
JUDGE_URL = os.environ.get("TRACEWHEEL_JUDGE_URL", "")
JUDGE_MODEL = os.environ.get("TRACEWHEEL_JUDGE_MODEL", "")
JUDGE_API_KEY = os.environ.get("TRACEWHEEL_JUDGE_API_KEY", "")
if bool(JUDGE_URL) != bool(JUDGE_MODEL):
    raise UserError("Set both TRACEWHEEL_JUDGE_URL and TRACEWHEEL_JUDGE_MODEL, or neither.")

OIDC_ISSUER = os.environ.get("TRACEWHEEL_OIDC_ISSUER", "")
OIDC_CLIENT_ID = os.environ.get("TRACEWHEEL_OIDC_CLIENT_ID", "")
OIDC_CLIENT_SECRET = os.environ.get("TRACEWHEEL_OIDC_CLIENT_SECRET", "")
if bool(OIDC_ISSUER) != bool(OIDC_CLIENT_ID):
    raise UserError("Set both TRACEWHEEL_OIDC_ISSUER and TRACEWHEEL_OIDC_CLIENT_ID, or neither.")
METRICS_TOKEN = os.environ.get("TRACEWHEEL_METRICS_TOKEN", "")
# A mistake in it stops the start, not a later request.
allowed_networks()

DATA_UPLOAD_MAX_MEMORY_SIZE = 64 << 20
HEARTBEAT_SECONDS = 2
STRANDED_SECONDS = _count("TRACEWHEEL_STRANDED_SECONDS", 60, least=10)
# How long a conversation must have been quiet before an online eval scores it.
QUIET_SECONDS = 10
# A retired adapter stays loaded for as long as a request may take.
DRAIN_SECONDS = 600
# Guardrails look at a unit's first call, and again at all its calls of this long.
GUARD_SECONDS = 600

SECRET_KEY = os.environ.get("TRACEWHEEL_SECRET_KEY") or stored_secret_key(HOME)
HOSTS = [host.strip() for host in os.environ.get("TRACEWHEEL_HOSTS", "").split(",") if host]
if any(re.search(r"[/\s]", host) for host in HOSTS):
    raise UserError("TRACEWHEEL_HOSTS takes host names between commas, with no https://.")
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *(re.sub(r":\d+$", "", host) for host in HOSTS)]
CSRF_TRUSTED_ORIGINS = [f"https://{host}" for host in HOSTS]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
# With no public name, only loopback is served. Programs are never redirected.
SECURE_REDIRECT_EXEMPT = [r"^api/", r"^healthz$"] if HOSTS else [""]
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if HOSTS else None
SECURE_HSTS_SECONDS = 365 * 86_400
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True


def _database() -> dict[str, Any]:
    url = os.environ.get("DATABASE_URL")
    if not url:
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": HOME / DATABASE_FILE,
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
    most = _count("TRACEWHEEL_DATABASE_CONNECTIONS", 16, least=4)
    options.setdefault("connect_timeout", 5)
    # A pool waits ever longer between attempts, unless it is made to begin again.
    options["pool"] = {
        "min_size": 1,
        "max_size": most,
        "max_idle": 60,
        "reconnect_timeout": 4,
        "timeout": 5,
    }
    return database


DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CELERY_BROKER_URL = os.environ.get("CELERY_BROKER_URL") or "filesystem://localhost"
if CELERY_BROKER_URL.startswith("filesystem://"):
    CELERY_BROKER_TRANSPORT = "webapp.core.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": str(HOME / "broker"),
        "data_folder_out": str(HOME / "broker"),
        "control_folder": str(HOME / "broker" / "control"),
        "polling_interval": 0.1,
    }
elif CELERY_BROKER_URL.startswith("redis"):
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_connect_timeout": 2, "socket_timeout": 10}
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_TASK_IGNORE_RESULT = True
# The database owns job state, and a late acknowledgement would redeliver an hours-long task.
CELERY_TASK_ACKS_LATE = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_REDIRECT_STDOUTS = False
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
# A request must not wait for a broker that is away: the sweep sends its job later.
CELERY_TASK_PUBLISH_RETRY_POLICY = {"max_retries": 1, "interval_start": 0}
CELERY_TASK_DEFAULT_QUEUE = JobQueue.UPKEEP.value
# Schedules are in the database, so beat needs no file that a kill could damage.
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
    "template_partials",
    "ninja",
    "webapp.core",
    "webapp.projects",
    "webapp.traces",
    "webapp.deployments",
    "webapp.environments",
    "webapp.datasets",
    "webapp.rubrics",
    "webapp.review",
    "webapp.evals",
    "webapp.prompts",
    "webapp.synthetic",
    "webapp.playground",
    "webapp.training",
    "webapp.releases",
    "webapp.leaderboard",
    "webapp.gateway",
    "webapp.privacy",
    "webapp.operations",
]
MIDDLEWARE = [
    "webapp.core.security_headers.browser_policy",
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "webapp.core.spool.read_your_calls",
    "axes.middleware.AxesMiddleware",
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
            "builtins": ["webapp.core.template_filters", "webapp.rubrics.template_tags"],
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
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# Both together, so that a stranger cannot lock someone out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "projects/locked_out.html"
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_ENABLE_ADMIN = False
LOGIN_URL = "sign-in"
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "projects"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "ours": {
            "()": "webapp.core.logs.Formatter",
            "as_json": _choice("TRACEWHEEL_LOG_FORMAT", "text", "json") == "json",
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "ours"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "webapp": {"level": _choice("TRACEWHEEL_LOG_LEVEL", "warning", "info", "error").upper()},
        "django.request": {"level": "ERROR"},
        # It logs what was typed as a name, which is now and then a password.
        "axes": {"level": "ERROR"},
        "uvicorn": {"handlers": [], "propagate": True, "level": "WARNING"},
    },
}
