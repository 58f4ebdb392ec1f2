"""Runs' histories as plotly figures. The page supplies the colours of its theme."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from typing import Any

from webapp.evals.plots import COLOURS
from webapp.training.models import Run, Stage

_GRPO = {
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
_WARM_START = {"loss": "Warm start loss", "validation": "Warm start: agreement on validation"}


def plots_of(runs: Sequence[Run]) -> list[dict[str, Any]]:
    titles = (*_GRPO.values(), *_WARM_START.values())
    lines = {title: defaultdict[str, dict[int, float]](dict) for title in titles}
    for run in runs:
        name = f"Run {run.number}"
        for row in run.history.all():
            for key, title in (_GRPO if row.stage == Stage.GRPO else _WARM_START).items():
                if key in ("terms", "tools"):
                    for term, value in row.figures.get(key, {}).items():
                        lines[title][f"{name}: {term}" if runs[1:] else term][row.step] = value
                elif (value := row.figures.get(key)) is not None:
                    lines[title][name][row.step] = value
    names = [f"Run {run.number}" for run in runs]
    return [_figure(title, own, names) for title, own in lines.items() if own]


def _figure(title: str, lines: dict[str, dict[int, float]], runs: list[str]) -> dict[str, Any]:
    data = [
        {
            "x": list(points),
            "y": list(points.values()),
            # plotly reads a name as HTML.
            "name": escape(name),
            "mode": "lines+markers" if len(points) < 60 else "lines",
            "marker": {"size": 4},
            "line": {"color": COLOURS[(runs.index(name) if name in runs else n) % len(COLOURS)]},
        }
        for n, (name, points) in enumerate(lines.items())
    ]
    layout = {
        "showlegend": [*lines] != runs[:1] or len(runs) > 1,
        "legend": {"orientation": "h", "y": -0.2},
        "margin": {"l": 45, "r": 10, "t": 10, "b": 30},
        "xaxis": {"rangemode": "tozero"},
        "yaxis": {"rangemode": "tozero"},
    }
    return {"title": title, "data": data, "layout": layout, "opens_steps": title in _GRPO.values()}
