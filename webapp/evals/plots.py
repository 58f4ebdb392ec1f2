"""The overview page's plots, and the colours of every plot."""

import json
from html import escape
from itertools import cycle, groupby
from typing import Any

from webapp.evals.time_series import Point

COLOURS = ("#5b6be0", "#d9822b", "#2a9d74", "#c94f7c", "#8a63c7", "#3aa3c2", "#a38f1f", "#7d8494")
_MAX_NAME_LENGTH = 40

_LAYOUT = {
    "showlegend": True,
    "legend": {"orientation": "h", "y": -0.25},
    "margin": {"l": 45, "r": 10, "t": 10, "b": 10},
    # Plotly would write a small cost with a metric prefix, as in 80µ.
    "yaxis": {"rangemode": "tozero", "exponentformat": "none"},
}


def plots_as_json(series: dict[str, list[Point]]) -> dict[str, str]:
    """Return plotly's JSON for each plot, by its title. A model has one colour in all of them."""
    models = sorted({point.model for points in series.values() for point in points})
    colours = dict(zip(models, cycle(COLOURS)))
    return {title: _plot(points, colours) for title, points in series.items()}


def _plot(points: list[Point], colours: dict[str, str]) -> str:
    """Write the JSON directly, since plotly's classes would spend longer on checking each point."""
    lines = [
        _line(model, list(group), colours[model])
        for model, group in groupby(points, key=lambda point: point.model)
    ]
    # All plots span the whole period, also one that has a single value.
    first = min(point.start for point in points)
    last = max(point.start for point in points)
    padding = (last - first) / 50
    period = [(first - padding).isoformat(), (last + padding).isoformat()]
    layout = _LAYOUT | {"xaxis": {"type": "date", "range": period}}
    return json.dumps({"data": lines, "layout": layout})


def _line(model: str, points: list[Point], colour: str) -> dict[str, Any]:
    return {
        "type": "scatter",
        "x": [point.start.isoformat() for point in points],
        "y": [point.value for point in points],
        "customdata": [[point.count, point.query] for point in points],
        # plotly reads a name as HTML.
        "name": escape(model[:_MAX_NAME_LENGTH]) or "no model",
        "mode": "lines+markers",
        "line": {"color": colour},
        "error_y": {
            "array": [point.margin for point in points],
            "visible": any(point.margin for point in points),
            "thickness": 1,
            "width": 0,
        },
        "marker": {
            "size": [6 if point.count else 0 for point in points],
            "opacity": 1,
            "line": {"width": 0},
        },
        "hovertemplate": "%{y:,.4~r}, from %{customdata[0]}<br>%{x} UTC",
    }
