"""Runs the built-in server on loopback: python -m learning.server MODEL PORT."""

import sys

import uvicorn

from learning.errors import UserError
from learning.start_up import long_lived_objects


def main() -> None:
    with long_lived_objects():
        from learning.hardware import keep_freed_memory
        from learning.models.policy import load_policy
        from learning.server.app import create_app
        from learning.server.engine import Engine

    model, port = sys.argv[1:]
    keep_freed_memory()
    try:
        engine = Engine(load_policy(model))
    except UserError as error:
        sys.exit(str(error))
    uvicorn.run(create_app(engine), host="127.0.0.1", port=int(port), log_level="warning")


if __name__ == "__main__":
    main()
