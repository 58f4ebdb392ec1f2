// Draws Plotly figures in the page's own colours, and again when the colour scheme changes.

const TRANSPARENT = "rgba(0,0,0,0)";

/** Draw a figure in an element that lies inside a card. */
export function plot(element, { data, layout }) {
  const style = getComputedStyle(element.closest(".card"));
  for (const [name, axis] of Object.entries(layout)) {
    if (name.includes("axis")) {
      axis.gridcolor = style.borderTopColor;
      axis.zeroline = false;
      axis.automargin = true;
    }
  }

  layout.paper_bgcolor = TRANSPARENT;
  layout.plot_bgcolor = TRANSPARENT;
  layout.font = { color: style.color, family: style.fontFamily };
  // While this value stays the same, Plotly keeps the reader's zoom.
  layout.uirevision = "keep";
  return Plotly.react(element, data, layout, { displayModeBar: false, responsive: true });
}

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
darkScheme.addEventListener("change", () => {
  for (const element of document.querySelectorAll(".js-plotly-plot")) {
    const figure = structuredClone({ data: element.data, layout: element.layout });
    plot(element, figure);
  }
});
