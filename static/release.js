// Draws the plots of a release or a leaderboard, and again each time htmx replaces them.
import { plot } from "./plots.js";

function draw() {
  for (const element of document.querySelectorAll(".plot")) {
    plot(element, JSON.parse(element.dataset.figure));
  }
}

function discardPlots() {
  for (const element of document.querySelectorAll(".js-plotly-plot")) {
    Plotly.purge(element);
  }
}

document.body.addEventListener("htmx:beforeSwap", discardPlots);
document.body.addEventListener("htmx:afterSwap", draw);
draw();
