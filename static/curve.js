// Draws a run's curve, and draws it again each time htmx refreshes the run's status.
import { plot } from "./plots.js";

const curve = document.getElementById("curve");

async function draw() {
  const response = await fetch(curve.dataset.url);
  if (!response.ok || response.redirected) return;
  const { data, layout } = await response.json();
  curve.hidden = data.length === 0;
  if (!curve.hidden) plot(curve, { data, layout });
}

document.body.addEventListener("htmx:afterSettle", draw);
draw();
