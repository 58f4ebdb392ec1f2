"""The real settings, on a throwaway data folder."""

import atexit
import os
import shutil
import tempfile

os.environ["TRACEWHEEL_HOME"] = tempfile.mkdtemp(prefix="tracewheel-test-")
# Where the tests' own stand-ins listen.
os.environ["TRACEWHEEL_ALLOWED_NETWORKS"] = "127.0.0.1"
# boto3 must never find a cloud's metadata address, a person's own keys or the real S3.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.pop("TRACEWHEEL_STORAGE_URL", None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_ENDPOINT_URL"] = "http://127.0.0.1:1"
os.environ["AWS_CONFIG_FILE"] = os.devnull
os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
atexit.register(shutil.rmtree, os.environ["TRACEWHEEL_HOME"], ignore_errors=True)

from webapp.settings import *  # noqa: E402, F403
from webapp.settings import DATABASES, HOME  # noqa: E402

if "sqlite" in DATABASES["default"]["ENGINE"]:
    # A file, so that threads share it as processes do in production.
    DATABASES["default"]["TEST"] = {"NAME": HOME / "test.sqlite3"}
    # No test cuts the power, so commits need not wait for the disk.
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
