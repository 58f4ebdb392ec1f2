"""Describes the command, the settings and the Python names of the release on PYTHONPATH.

It runs as a script inside a data folder, and prints JSON.
"""

import contextlib
import importlib
import io
import json
import os
import random
import re
import sys
from pathlib import Path
from unittest import mock

import click
from django.conf import Settings

# Nothing connects to these addresses: they are only read as settings.
POSTGRESQL = "postgresql://user:p%40ss@database.invalid:5433/name?sslmode=require"
ENVIRONMENTS = {
    "defaults": {},
    "all set": {
        "TRACEWHEEL_BASE_MODEL": "some/model",
        "TRACEWHEEL_EMBEDDER": "some/embedder",
        "TRACEWHEEL_UPSTREAM": "http://models.invalid/v1/",
        "TRACEWHEEL_JUDGE_URL": "http://judge.invalid/v1",
        "TRACEWHEEL_JUDGE_MODEL": "judge",
        "TRACEWHEEL_JUDGE_API_KEY": "judge-key",
        "TRACEWHEEL_OIDC_ISSUER": "https://issuer.invalid",
        "TRACEWHEEL_OIDC_CLIENT_ID": "12345",
        "TRACEWHEEL_OIDC_CLIENT_SECRET": "client-secret",
        "TRACEWHEEL_METRICS_TOKEN": "token",
        "TRACEWHEEL_STRANDED_SECONDS": "10",
        "TRACEWHEEL_SECRET_KEY": "$ecret with spaces, # and [brackets]",
        "TRACEWHEEL_HOSTS": "one.invalid, two.invalid:8443,",
        "TRACEWHEEL_ALLOWED_NETWORKS": "127.0.0.1, 192.0.2.1/24 ::1",
        "TRACEWHEEL_LOG_FORMAT": "JSON",
        "TRACEWHEEL_LOG_LEVEL": "Info",
        "TRACEWHEEL_DATABASE_CONNECTIONS": "4",
        "DATABASE_URL": POSTGRESQL,
        "CELERY_BROKER_URL": "redis://broker.invalid/0",
    },
    "PostgreSQL's short scheme": {"DATABASE_URL": "postgres://database.invalid/name"},
    "a pool size without PostgreSQL": {"TRACEWHEEL_DATABASE_CONNECTIONS": "1"},
    "an unknown variable": {"TRACEWHEEL_API_KEY": "of a client"},
    "a judge without a model": {"TRACEWHEEL_JUDGE_URL": "http://judge.invalid/v1"},
    "an issuer without a client": {"TRACEWHEEL_OIDC_ISSUER": "https://issuer.invalid"},
    "too few seconds": {"TRACEWHEEL_STRANDED_SECONDS": "9"},
    "a word for a number": {"TRACEWHEEL_STRANDED_SECONDS": "soon"},
    "a URL for a host": {"TRACEWHEEL_HOSTS": "https://one.invalid"},
    "a word for a network": {"TRACEWHEEL_ALLOWED_NETWORKS": "office"},
    "an unknown log format": {"TRACEWHEEL_LOG_FORMAT": "xml"},
    "an unknown log level": {"TRACEWHEEL_LOG_LEVEL": "loud"},
    "another database": {"DATABASE_URL": "mysql://database.invalid/name"},
    "too few connections": {"DATABASE_URL": POSTGRESQL, "TRACEWHEEL_DATABASE_CONNECTIONS": "3"},
}
ENVIRONMENTS["all empty"] = dict.fromkeys(ENVIRONMENTS["all set"], "")
SETTINGS = [
    *("HOME", "BASE_MODEL", "EMBEDDER", "UPSTREAM", "JUDGE_URL", "JUDGE_MODEL", "JUDGE_API_KEY"),
    *("OIDC_ISSUER", "OIDC_CLIENT_ID", "OIDC_CLIENT_SECRET", "METRICS_TOKEN", "STRANDED_SECONDS"),
    *("SECRET_KEY", "ALLOWED_HOSTS", "CSRF_TRUSTED_ORIGINS", "SECURE_PROXY_SSL_HEADER"),
    *("SECURE_REDIRECT_EXEMPT", "DATABASES", "CELERY_BROKER_URL"),
]
EXPORT_FORMATS = ["tracewheel", "openai", "preferences", "csv", "raw"]


def run(*arguments):
    """Run `tracewheel`, and return what it printed and what it exited with."""
    from webapp.cli import main

    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="", write_through=True)
    with contextlib.redirect_stdout(output):
        try:
            main(list(arguments))
        except SystemExit as ending:
            return {"output": output.buffer.getvalue().decode(), "exit": ending.code or 0}


def load_settings(variables):
    """Return the settings under these variables, or the variables that the refusal names."""
    # The settings are computed on import, so each environment needs a fresh import.
    for name in list(sys.modules):
        if name.split(".")[0] in ("webapp", "learning"):
            del sys.modules[name]
    with mock.patch.dict(os.environ, variables):
        try:
            settings = Settings("webapp.settings")
        except Exception:
            message = run("manage", "showmigrations")["exit"]
            return {"refused": sorted(set(re.findall(r"TRACEWHEEL_\w+|DATABASE_URL", message)))}
    values = {name: getattr(settings, name) for name in SETTINGS}
    [formatter] = settings.LOGGING["formatters"].values()
    values["logs as JSON"] = formatter["as_json"]
    values["log level"] = settings.LOGGING["loggers"]["webapp"]["level"]
    return values


def describe_settings():
    del os.environ["TRACEWHEEL_BASE_MODEL"]
    return {name: load_settings(variables) for name, variables in ENVIRONMENTS.items()}


def describe_parameter(parameter):
    kind = parameter["type"]
    return {
        "type": kind["name"].removesuffix(" range"),
        "required": parameter["required"],
        "default": parameter["default"],
        "repeats": parameter["multiple"] or parameter["nargs"] != 1,
        "choices": kind.get("choices"),
        "minimum": kind.get("min"),
        "maximum": kind.get("max"),
    }


def describe_command(name, command):
    """Yield the command, its flags, its arguments by position, and its subcommands."""
    yield name, {}
    arguments = [entry for entry in command["params"] if entry["param_type_name"] == "argument"]
    for position, argument in enumerate(arguments, 1):
        yield f"{name} > argument {position}", describe_parameter(argument)
    for option in command["params"]:
        if option not in arguments:
            for flag in option["opts"] + option["secondary_opts"]:
                yield f"{name} > {flag}", describe_parameter(option)
    for subname, subcommand in command.get("commands", {}).items():
        yield from describe_command(f"{name} > {subname}", subcommand)


def describe_commands():
    from webapp.cli import main

    # This finds the root command through the entry point, whatever its Python name is.
    with mock.patch.object(click.Command, "main", autospec=True) as start:
        main([])
    root = start.call_args.args[0]
    return dict(describe_command("tracewheel", root.to_info_dict(click.Context(root))))


def use_commands():
    results = {
        f"export {project} as {form}": run("export", "--project", project, "--format", form)
        for project in ("shop", "studies")
        for form in EXPORT_FORMATS
    }
    results["export with a filter"] = run("export", "--project", "shop", "--filter", "label=good")
    created = json.loads(run("project", "create", "imported", "--json")["output"])
    results["project create"] = created | {"api_key": created["api_key"][:3]}
    Path("table.csv").write_text("Asked,Said,Grade\nAn apple?,fruit,good\nA dog?,fruit,bad\n")
    columns = ["--column=input=Asked", "--column=output=Said", "--column=verdict=Grade"]
    results["import"] = run("import", "table.csv", "--project", "imported", *columns)["exit"]
    results["export of the import"] = run("export", "--project", "imported", "--format", "openai")
    return results


def use_python_names():
    comparison = importlib.import_module("learning.stats").SequentialComparison(alpha=0.1)
    intervals = [comparison.interval()]
    for number in range(1, 301):
        comparison.add(arm="champion", value=number % 2)
        comparison.add(arm="challenger", value=min(number % 5, 2) / 2)
        if number % 100 == 0:
            intervals.append(comparison.interval())

    # The same use as in examples/own_loop.py.
    from webapp.demo.mailbox import TOOLS, Mailbox, Question, subjects

    topics = subjects(random.Random(1))
    mailbox = Mailbox(topics, random.Random(1))
    question = mailbox.question(topics[0])
    assert isinstance(question, Question)
    return {
        "SequentialComparison": intervals,
        "tools": TOOLS,
        "question": {"messages": question.messages, "answer": question.answer},
        "search": mailbox.call("search", {"query": topics[0]}),
    }


if __name__ == "__main__":
    if sys.argv[1] == "settings":
        described = {"settings": describe_settings()}
    else:
        described = {
            "commands": describe_commands(),
            "command output": use_commands(),
            "python": use_python_names(),
        }
    print(json.dumps(described, default=str))
