import os
import subprocess
import sys

LOAD_THE_WEB_PROCESS = """
import sys
from webapp.asgi import create_app

create_app()
import webapp.urls

print(sorted({"torch", "transformers", "peft"} & sys.modules.keys()))
"""


def test_the_web_process_starts_without_torch(tmp_path):
    environment = os.environ | {
        "TRACEWHEEL_HOME": str(tmp_path),
        "DJANGO_SETTINGS_MODULE": "webapp.settings",
    }
    printed = subprocess.check_output(
        [sys.executable, "-c", LOAD_THE_WEB_PROCESS], env=environment, text=True
    )
    assert printed.strip() == "[]"
