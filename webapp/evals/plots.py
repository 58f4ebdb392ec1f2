"""The overview page's plots, and the colours of every plot."""

from datetime import datetime, timedelta
from html import escape
from itertools import cycle, groupby

from plotly.graph_objects import Figure

from webapp.evals.time_series import Point

COLOURS = ("#5b6be0", "#d9822b", "#2a9d74", "#c94f7c", "#8a63c7", "#3aa3c2", "#a38f1f", "#7d8494")
_MAX_NAME_LENGTH = 40


def plots_as_json(series: dict[str, list[Point]]) -> dict[str, str]:
    """Return plotly's JSON for each plot, by its title. A model has one colour in all of them."""
    models = sorted({point.model for points in series.values() for point in points})
    colours = dict(zip(models, cycle(COLOURS)))
    return {title: _plot(points, colours) for title, points in series.items()}


def _plot(points: list[Point], colours: dict[str, str]) -> str:
    figure = Figure()
    for model, group in groupby(points, key=lambda point: point.model):
        line = list(group)
        figure.add_scatter(
            x=[point.start for point in line],
            y=[point.value for point in line],
            customdata=[[point.count, point.query] for point in line],
            # plotly reads a name as HTML.
            name=escape(model[:_MAX_NAME_LENGTH]) or "no model",
            mode="lines+markers",
            line_color=colours[model],
            hovertemplate="%{y:,.4~r}, from %{customdata[0]}<br>%{x} UTC",
        )
    figure.update_layout(
        template="none",
        showlegend=True,
        legend={"orientation": "h", "y": -0.25},
        margin={"l": 45, "r": 10, "t": 10, "b": 10},
        xaxis={"type": "date", "range": _time_range(points)},
        # Plotly would write a small cost with a metric prefix, as in 80µ.
        yaxis={"rangemode": "tozero", "exponentformat": "none"},
    )
    return str(figure.to_json())


def _time_range(points: list[Point]) -> list[datetime] | None:
    """Return a range around a single moment, which plotly would show in microseconds."""
    moments = {point.start for point in points}
    if len(moments) != 1:
        return None
    [moment] = moments
    return [moment - timedelta(days=1), moment + timedelta(days=1)]
