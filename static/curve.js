// Draws a run's curve, and draws it again each time htmx refreshes the run's status.
const curve = document.getElementById("curve");

async function draw() {
  const response = await fetch(curve.dataset.url);
  if (!response.ok || response.redirected) return;
  const { data, layout } = await response.json();
  curve.hidden = data.length === 0;
  if (curve.hidden) return;

  const style = getComputedStyle(curve);
  for (const [name, axis] of Object.entries(layout)) {
    if (name.includes("axis")) {
      Object.assign(axis, { gridcolor: style.borderTopColor, zeroline: false, automargin: true });
    }
  }
  Object.assign(layout, {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: style.color, family: style.fontFamily },
    uirevision: "keep",
  });
  Plotly.react(curve, data, layout, { displayModeBar: false, responsive: true });
}

document.body.addEventListener("htmx:afterSettle", draw);
draw();
