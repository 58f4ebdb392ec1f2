"""The `tracewheel` command, and the supervisor behind `tracewheel up`."""

from webapp.cli.commands import main

__all__ = ["main"]
