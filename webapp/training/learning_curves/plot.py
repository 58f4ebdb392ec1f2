"""A learning curve as a plotly plot. The page supplies the colours of its theme."""

from collections.abc import Sequence

from plotly.graph_objects import Figure

from webapp.evals.plots import COLOURS
from webapp.training.learning_curves.records import CurveEstimate, CurvePoint


def plot_as_json(points: Sequence[CurvePoint], estimate: CurveEstimate | None) -> str:
    """Plot quality by labels, with intervals, and with the estimate as a dotted line."""
    figure = Figure()
    figure.add_scatter(
        x=[point.labels for point in points],
        y=[point.quality for point in points],
        error_y={
            "array": [point.interval[1] - point.quality for point in points],
            "arrayminus": [point.quality - point.interval[0] for point in points],
        },
        name="Measured",
        mode="lines+markers",
        line_color=COLOURS[0],
    )
    if estimate:
        _add_estimate(figure, points[-1], estimate)

    figure.update_traces(hovertemplate="%{y:.1%} at %{x} labels", cliponaxis=False)
    figure.update_layout(
        template="none",
        showlegend=True,
        legend={"orientation": "h", "y": 1.15},
        margin={"l": 45, "r": 10, "t": 10, "b": 40},
        xaxis={"title": "Training labels", "rangemode": "tozero"},
        yaxis={"title": "Quality", "tickformat": ".0%", "rangemode": "tozero"},
    )
    return str(figure.to_json())


def _add_estimate(figure: Figure, last: CurvePoint, estimate: CurveEstimate) -> None:
    """Draw the gain from the last point, in a wedge that opens to the gain's interval."""

    def quality_after(gain: float) -> float:
        return min(max(last.quality + gain, 0), 1)

    labels = last.labels + estimate.more_labels
    low, high = estimate.interval
    figure.add_scatter(
        x=[last.labels, labels, labels],
        y=[last.quality, quality_after(low), quality_after(high)],
        mode="none",
        fill="toself",
        fillcolor=COLOURS[1],
        opacity=0.2,
        hoverinfo="skip",
        showlegend=False,
    )
    figure.add_scatter(
        x=[last.labels, labels],
        y=[last.quality, quality_after(estimate.gain)],
        name="Estimated",
        mode="lines",
        line={"color": COLOURS[1], "dash": "dot"},
    )
