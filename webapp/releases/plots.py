import json

from webapp.evals.plots import COLOURS


def interval_plot(history: list[list[float]], margin: float) -> str:
    """The interval as it narrowed, with the line that it must clear."""
    units, *ends = zip(*history, strict=True)
    line = {"color": COLOURS[0], "width": 1.5}
    data = [
        {"x": units, "y": [100 * it for it in end], "name": name, "mode": "lines+markers"}
        | {"line": line, "marker": {"size": 3}, "fill": fill, "fillcolor": "rgba(91,107,224,0.2)"}
        for end, name, fill in zip(ends, ("low", "high"), ("none", "tonexty"), strict=True)
    ]
    bound = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": -100 * margin,
        "y1": -100 * margin,
    }
    reach = min(105, max(10, 300 * max(map(abs, history[-1][1:]))))
    layout = {
        "showlegend": False,
        "margin": {"l": 45, "r": 10, "t": 10, "b": 30},
        "xaxis": {"title": {"text": "Rated units"}, "rangemode": "tozero"},
        "yaxis": {"title": {"text": "Challenger − champion, points"}, "range": [-reach, reach]},
        "shapes": [bound | {"line": {"color": COLOURS[1], "dash": "dash"}}],
    }
    return json.dumps({"data": data, "layout": layout})
