"""Lets the supervisor start a command with `python -m webapp.cli`."""

from webapp.cli import main

main()
