// Draws a release's plots, and again each time htmx replaces its status.
import { plot } from "./plots.js";

function draw() {
  for (const element of document.querySelectorAll(".plot")) plot(element, JSON.parse(element.dataset.figure));
}

document.body.addEventListener("htmx:beforeSwap", () => document.querySelectorAll(".js-plotly-plot").forEach(Plotly.purge));
document.body.addEventListener("htmx:afterSwap", draw);
draw();
