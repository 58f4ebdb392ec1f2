"""A run's history as a plotly figure. The page supplies the colours of its theme."""

from plotly.subplots import make_subplots

from webapp.training.models import Run, Stage

_SERIES = (
    (Stage.WARM_START, "loss", "Warm start loss", "#8b8fa3"),
    (Stage.GRPO, "reward", "Reward of sampled replies", "#5b6cf0"),
    (Stage.GRPO, "validation", "Validation reward", "#1a9e6a"),
)


def curve_json(run: Run) -> str:
    history = list(run.history.all())
    stages = [stage for stage in Stage if any(row.stage == stage for row in history)]
    figure = make_subplots(cols=max(len(stages), 1), subplot_titles=[s.label for s in stages])
    for stage, figure_name, title, colour in _SERIES:
        points = {
            row.step: row.figures[figure_name]
            for row in history
            if row.stage == stage and row.figures.get(figure_name) is not None
        }
        if points:
            figure.add_scatter(
                x=list(points),
                y=list(points.values()),
                name=title,
                mode="lines+markers" if figure_name == "validation" or len(points) < 2 else "lines",
                line_color=colour,
                row=1,
                col=stages.index(stage) + 1,
            )
    figure.update_xaxes(title_text="Step")
    figure.update_annotations(font_size=13)
    figure.update_layout(
        template="none",
        showlegend=True,
        legend={"orientation": "h", "y": -0.25},
        margin={"l": 45, "r": 10, "t": 30, "b": 10},
    )
    return str(figure.to_json())
