// Draws runs' plots, and draws them again each time htmx refreshes a run's status.
import { plot } from "./plots.js";

const curves = document.getElementById("curves");
const elementsByTitle = new Map();

/** Make a card with a heading, and return the element inside it that will hold the plot. */
function createPlotElement(title) {
  const heading = document.createElement("h2");
  heading.textContent = title;

  const element = document.createElement("div");
  element.className = "plot";
  element.role = "img";
  element.ariaLabel = `${title}, by step`;

  const card = document.createElement("div");
  card.className = "card";
  card.append(heading, element);
  return element;
}

function openStep({ points }) {
  location.assign(`${curves.dataset.steps}?step=${points[0].x}`);
}

async function draw() {
  const response = await fetch(curves.dataset.url);
  if (!response.ok || response.redirected) return;
  const { plots } = await response.json();

  const newPlots = plots.filter(({ title }) => !elementsByTitle.has(title));
  for (const { title } of newPlots) {
    elementsByTitle.set(title, createPlotElement(title));
  }

  // All cards are in place before any plot is drawn, so that each has its final width.
  if (newPlots.length) {
    const cards = plots.map(({ title }) => elementsByTitle.get(title).parentElement);
    curves.append(...cards);
  }
  for (const figure of plots) {
    await plot(elementsByTitle.get(figure.title), figure);
  }

  for (const figure of newPlots) {
    if (figure.opens_steps && curves.dataset.steps) {
      elementsByTitle.get(figure.title).on("plotly_click", openStep);
    }
  }
}

document.body.addEventListener("htmx:afterSettle", draw);
draw();
