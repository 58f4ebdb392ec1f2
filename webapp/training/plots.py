"""Runs' histories as plotly plots. The page supplies the colours of its theme."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from typing import Any

from webapp.evals.plots import COLOURS
from webapp.training.models import Run, Stage

# Each key is a field of `StepMetrics`, and the plots appear in this order.
_GRPO_TITLES = {
    "reward": "Reward of sampled replies",
    "validation": "Validation reward",
    "terms": "Score by term",
    "length": "Tokens in a reply",
    "turns": "Turns in an episode",
    "tools": "Share of episodes that call each tool",
    "dropped": "Episodes dropped by the environment",
    "malformed": "Episodes with a malformed call",
    "entropy": "Entropy, nats a token",
    "kl": "KL from the start, nats a token",
    "tokens_per_second": "Sampled tokens a second",
    "mismatch": "Server's mismatch, nats a token",
}
_WARM_START_TITLES = {
    "loss": "Warm start loss",
    "validation": "Warm start: agreement on validation",
}
_MAX_MARKED_POINTS = 59

_Line = dict[int, float]
"""A metric's value by step."""


def plots_of(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Return a plot for each metric that one of the runs has, with a line for each run."""
    lines_by_title: dict[str, dict[str, _Line]] = {}
    for title in [*_GRPO_TITLES.values(), *_WARM_START_TITLES.values()]:
        lines_by_title[title] = defaultdict(dict)

    for run in runs:
        _add_lines(lines_by_title, run, is_comparing=len(runs) > 1)

    run_names = [_name_of(run) for run in runs]
    return [_plot(title, lines, run_names) for title, lines in lines_by_title.items() if lines]


def _name_of(run: Run) -> str:
    return f"Run {run.number}"


def _add_lines(
    lines_by_title: dict[str, dict[str, _Line]], run: Run, *, is_comparing: bool
) -> None:
    run_name = _name_of(run)
    for row in run.history.all():
        titles = _GRPO_TITLES if row.stage == Stage.GRPO else _WARM_START_TITLES
        metrics = row.metrics.as_json()
        for metric, title in titles.items():
            lines = lines_by_title[title]
            value = metrics.get(metric)
            if isinstance(value, dict):
                # Each term or tool has a line of its own.
                for name, own_value in value.items():
                    line_name = f"{run_name}: {name}" if is_comparing else name
                    lines[line_name][row.step] = own_value
            elif value is not None:
                lines[run_name][row.step] = value


def _plot(title: str, lines: dict[str, _Line], run_names: list[str]) -> dict[str, Any]:
    data = []
    for position, (name, line) in enumerate(lines.items()):
        # A run has the same colour in every plot.
        colour_number = run_names.index(name) if name in run_names else position
        data.append(_plotly_line(name, line, COLOURS[colour_number % len(COLOURS)]))

    is_one_line_of_one_run = len(run_names) == 1 and list(lines) == run_names
    layout = {
        "showlegend": not is_one_line_of_one_run,
        "legend": {"orientation": "h", "y": -0.2},
        "margin": {"l": 45, "r": 10, "t": 10, "b": 30},
        "xaxis": {"rangemode": "tozero"},
        "yaxis": {"rangemode": "tozero"},
    }
    return {
        "title": title,
        "data": data,
        "layout": layout,
        "opens_steps": title in _GRPO_TITLES.values(),
    }


def _plotly_line(name: str, line: _Line, colour: str) -> dict[str, Any]:
    return {
        "x": list(line),
        "y": list(line.values()),
        # plotly reads a name as HTML.
        "name": escape(name),
        "mode": "lines+markers" if len(line) <= _MAX_MARKED_POINTS else "lines",
        "marker": {"size": 4},
        "line": {"color": colour},
    }
