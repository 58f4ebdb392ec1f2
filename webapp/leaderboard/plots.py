"""The leaderboard's plot of accuracy against cost."""

import json
from html import escape

from webapp.evals.plots import COLOURS
from webapp.leaderboard.records import LeaderboardRow


def accuracy_plot(rows: list[LeaderboardRow]) -> str | None:
    """Return plotly's JSON for accuracy against cost, or against tokens if a price is missing."""
    scored = [(row, row.accuracy) for row in rows if row.accuracy]
    if not scored:
        return None
    all_priced = all(row.cost is not None for row, _ in scored)

    points = []
    for position, (row, accuracy) in enumerate(scored):
        tokens = row.prompt_tokens + row.completion_tokens
        point = {
            # plotly reads a name as HTML.
            "name": escape(row.name),
            "x": [row.cost if all_priced else tokens],
            "y": [accuracy.mean],
            "error_y": {
                "array": [accuracy.high - accuracy.mean],
                "arrayminus": [accuracy.mean - accuracy.low],
                "thickness": 1,
            },
            "mode": "markers",
            "marker": {"size": 9, "color": COLOURS[position % len(COLOURS)], "symbol": position},
        }
        points.append(point)

    x_title = "Cost of 1,000 requests" if all_priced else "Tokens a request"
    layout = {
        "showlegend": True,
        "margin": {"l": 45, "r": 10, "t": 10, "b": 30},
        "xaxis": {"rangemode": "tozero", "title": {"text": x_title}},
        "yaxis": {"range": [-0.03, 1.03], "tickformat": ".0%", "title": {"text": "Accuracy"}},
    }
    return json.dumps({"data": points, "layout": layout})
