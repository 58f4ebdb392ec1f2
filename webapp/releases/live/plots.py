"""The plot of an experiment on its release's page."""

import json
from typing import Any

from webapp.evals.plots import COLOURS
from webapp.releases.evidence import IntervalPoint


def interval_plot(history: list[IntervalPoint], margin: float) -> str:
    """Return plotly's JSON for the interval as it narrowed, with the line that it must clear."""
    units = [point.units for point in history]
    lows = [100 * point.low for point in history]
    highs = [100 * point.high for point in history]
    line_to_clear = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": -100 * margin,
        "y1": -100 * margin,
        "line": {"color": COLOURS[1], "dash": "dash"},
    }

    # The early intervals are far wider than the latest, which is the one that matters.
    latest = history[-1]
    farthest_end = max(abs(latest.low), abs(latest.high))
    y_limit = min(105, max(10, 300 * farthest_end))

    figure = {
        "data": [
            _line("low", units, lows, fill="none"),
            _line("high", units, highs, fill="tonexty"),
        ],
        "layout": {
            "showlegend": False,
            "margin": {"l": 45, "r": 10, "t": 10, "b": 30},
            "xaxis": {"title": {"text": "Rated units"}, "rangemode": "tozero"},
            "yaxis": {
                "title": {"text": "Challenger − champion, points"},
                "range": [-y_limit, y_limit],
            },
            "shapes": [line_to_clear],
        },
    }
    return json.dumps(figure)


def _line(name: str, units: list[int], points: list[float], fill: str) -> dict[str, Any]:
    return {
        "name": name,
        "x": units,
        "y": points,
        "mode": "lines+markers",
        "line": {"color": COLOURS[0], "width": 1.5},
        "marker": {"size": 3},
        "fill": fill,
        "fillcolor": "rgba(91,107,224,0.2)",
    }
