// Draws runs' plots, and draws them again each time htmx refreshes a run's status.
import { plot } from "./plots.js";

const curves = document.getElementById("curves");
const elements = new Map();

function card(title) {
  const made = Object.assign(document.createElement("div"), { className: "card" });
  const element = Object.assign(document.createElement("div"), { className: "plot", role: "img", ariaLabel: `${title}, by step` });
  made.append(Object.assign(document.createElement("h2"), { textContent: title }), element);
  return element;
}

async function draw() {
  const response = await fetch(curves.dataset.url);
  if (!response.ok || response.redirected) return;
  const { plots } = await response.json();
  const fresh = plots.filter(({ title }) => !elements.has(title));
  for (const { title } of fresh) elements.set(title, card(title));
  // All are in place before any is drawn, so that each has its final width.
  if (fresh.length) curves.append(...plots.map(({ title }) => elements.get(title).parentElement));
  for (const figure of plots) await plot(elements.get(figure.title), figure);
  for (const { title, opens_steps } of fresh) {
    if (opens_steps && curves.dataset.steps) {
      elements.get(title).on("plotly_click", ({ points }) => location.assign(`${curves.dataset.steps}?step=${points[0].x}`));
    }
  }
}

document.body.addEventListener("htmx:afterSettle", draw);
draw();
