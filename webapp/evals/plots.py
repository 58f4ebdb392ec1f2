from datetime import datetime, timedelta
from html import escape
from itertools import groupby

from plotly.graph_objects import Figure

from webapp.evals.pass_rates import Point

COLOURS = ("#5b6be0", "#d9822b", "#2a9d74", "#c94f7c", "#8a63c7", "#3aa3c2", "#a38f1f", "#7d8494")


def _around(points: list[Point]) -> list[datetime] | None:
    """plotly would show a single moment on a scale of microseconds."""
    moments = {point.start for point in points}
    return [min(moments) + timedelta(days=n) for n in (-1, 1)] if len(moments) == 1 else None


def plots_as_json(series: dict[str, list[Point]]) -> dict[str, str]:
    models = sorted({point.model for points in series.values() for point in points})
    plots = {}
    for title, points in series.items():
        figure = Figure()
        for model, group in groupby(points, lambda point: point.model):
            own = list(group)
            figure.add_scatter(
                x=[point.start for point in own],
                y=[point.value for point in own],
                customdata=[[point.count, point.query] for point in own],
                # plotly reads a name as HTML.
                name=escape(model[:40]) or "no model",
                mode="lines+markers",
                line_color=COLOURS[models.index(model) % len(COLOURS)],
                hovertemplate="%{y:,.4~r}, from %{customdata[0]}<br>%{x} UTC",
            )
        figure.update_layout(
            template="none",
            showlegend=True,
            legend={"orientation": "h", "y": -0.25},
            margin={"l": 45, "r": 10, "t": 10, "b": 10},
            xaxis={"type": "date", "range": _around(points)},
            yaxis={"rangemode": "tozero"},
        )
        plots[title] = str(figure.to_json())
    return plots
