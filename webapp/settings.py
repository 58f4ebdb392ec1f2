"""Django's and Celery's settings. Those that an operator sets come from `core.configuration`."""

import re
import ssl
from datetime import timedelta
from pathlib import Path
from typing import Any

import dj_database_url

from learning.clients.address_guard import allowed_networks
from learning.errors import UserError
from webapp.core.configuration import read_configuration, read_postgres_configuration
from webapp.core.data_folder import DATABASE_FILE, data_folder, stored_secret_key
from webapp.core.queues import JobQueue
from webapp.core.storage.backends import storages_for

_CONFIGURATION = read_configuration()

HOME = data_folder()
_PACKAGE = Path(__file__).parent
# A checkout keeps the templates and static files beside the package, and a wheel inside it.
ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

STORAGE_URL = _CONFIGURATION.storage_url
STORAGES = storages_for(STORAGE_URL)
ADAPTER_FOLDER = _CONFIGURATION.adapter_folder
ADAPTER_WAIT_SECONDS = _CONFIGURATION.adapter_wait_seconds
# How long a trainer keeps trying an object store that is away, before its run pauses.
STORE_PATIENCE_SECONDS = 20

BASE_MODEL = _CONFIGURATION.base_model
EMBEDDER = _CONFIGURATION.embedder
ENTAILMENT_MODEL = _CONFIGURATION.entailment_model
UPSTREAM = _CONFIGURATION.upstream.rstrip("/")
UPSTREAM_REPLICAS = _CONFIGURATION.upstream_replicas

JUDGE_URL = _CONFIGURATION.judge_url
JUDGE_MODEL = _CONFIGURATION.judge_model
JUDGE_API_KEY = _CONFIGURATION.judge_api_key

OIDC_ISSUER = _CONFIGURATION.oidc_issuer
OIDC_CLIENT_ID = _CONFIGURATION.oidc_client_id
OIDC_CLIENT_SECRET = _CONFIGURATION.oidc_client_secret
METRICS_TOKEN = _CONFIGURATION.metrics_token
ALIVE_FILE = _CONFIGURATION.alive_file
REFUSE_WHEN_DISK_FULL = _CONFIGURATION.when_disk_full == "refuse"

# Read here, so that a mistake in the list stops the start and not a later request.
allowed_networks()

DATA_UPLOAD_MAX_MEMORY_SIZE = 64 << 20
HEARTBEAT_SECONDS = 2
STRANDED_SECONDS = _CONFIGURATION.stranded_seconds
# How long a conversation must have been quiet before an online eval scores it.
QUIET_SECONDS = 10
# A retired adapter stays loaded for as long as a request may take.
DRAIN_SECONDS = 600
# Guardrails look at a unit's first call, and again at all its calls of this long.
GUARD_SECONDS = 600

SECRET_KEY = _CONFIGURATION.secret_key or stored_secret_key(HOME)
HOSTS = _CONFIGURATION.hosts
_HOSTS_WITHOUT_PORTS = [re.sub(r":\d+$", "", host) for host in HOSTS]
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *_HOSTS_WITHOUT_PORTS]
CSRF_TRUSTED_ORIGINS = [f"https://{host}" for host in HOSTS]
SESSION_COOKIE_SECURE = True
CSRF_COOKIE_SECURE = True
SECURE_SSL_REDIRECT = True
# With no public name, only loopback is served. Programs are never redirected.
SECURE_REDIRECT_EXEMPT = [r"^api/", r"^healthz$"] if HOSTS else [""]
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if HOSTS else None
SECURE_HSTS_SECONDS = 365 * 86_400
SECURE_HSTS_INCLUDE_SUBDOMAINS = True
SECURE_HSTS_PRELOAD = True


def _sqlite() -> dict[str, Any]:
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
                "PRAGMA wal_autocheckpoint=16384; PRAGMA temp_store=MEMORY; "
                # Erased text must not stay in free pages. Only some builds have this by default.
                "PRAGMA secure_delete=ON"
            ),
        },
    }


def _postgresql(url: str) -> dict[str, Any]:
    if not url.startswith(("postgres://", "postgresql://")):
        raise UserError("DATABASE_URL must begin with postgresql://. Unset it to use SQLite.")
    try:
        database = dict(dj_database_url.parse(url, conn_health_checks=True))
    except ValueError as error:
        raise UserError("DATABASE_URL is not a valid URL: percent-encode its password.") from error
    database["ENGINE"] = "webapp.core.postgresql"
    options: Any = database.setdefault("OPTIONS", {})
    options.setdefault("connect_timeout", 5)
    # A pool waits ever longer between attempts, unless it is made to begin again.
    options["pool"] = {
        "min_size": 1,
        "max_size": read_postgres_configuration().database_connections,
        "max_idle": 60,
        "reconnect_timeout": 4,
        "timeout": 5,
    }
    return database


_DATABASE_URL = _CONFIGURATION.database_url
DATABASES = {"default": _postgresql(_DATABASE_URL) if _DATABASE_URL else _sqlite()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CELERY_BROKER_URL = _CONFIGURATION.broker_url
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
    if CELERY_BROKER_URL.startswith("rediss://"):
        # kombu would otherwise accept any certificate. Options in the URL take the place of these.
        CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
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
    "webapp.adapter_imports",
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
    "webapp.problems",
    "webapp.leaderboard",
    "webapp.gateway",
    "webapp.privacy",
    "webapp.operations",
]
MIDDLEWARE = [
    "webapp.core.security_headers.security_headers",
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "webapp.core.sign_in_redirects.sign_in_redirects",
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
            "builtins": [
                "webapp.core.disk_full",
                "webapp.core.navigation",
                "webapp.core.template_filters",
                "webapp.problems.template_tags",
                "webapp.review.template_tags",
                "webapp.rubrics.template_tags",
            ],
        },
    }
]
ROOT_URLCONF = "webapp.urls"
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
TIME_ZONE = "UTC"

AUTH_USER_MODEL = "projects.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# A lock is on a name and an address together, so that a stranger cannot lock someone out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "projects/locked_out.html"
AXES_RESET_ON_SUCCESS = True
AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_ENABLE_ADMIN = False
LOGIN_URL = "sign-in"
LOGIN_REDIRECT_URL = "projects"
LOGOUT_REDIRECT_URL = "projects"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "ours": {
            "()": "webapp.core.logs.Formatter",
            "as_json": _CONFIGURATION.log_format == "json",
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "ours"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "webapp": {"level": _CONFIGURATION.log_level.upper()},
        "django.request": {"level": "ERROR"},
        # It logs what was typed as a name, which is now and then a password.
        "axes": {"level": "ERROR"},
        # Whenever peft imports it, it warns of an optional kernel for 4-bit weights on a CPU.
        "bitsandbytes.backends.cpu": {"level": "ERROR"},
        "uvicorn": {"handlers": [], "propagate": True, "level": "WARNING"},
    },
}
