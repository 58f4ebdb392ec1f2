const scheme = matchMedia("(prefers-color-scheme: dark)");
scheme.addEventListener("change", () => {
  for (const element of document.querySelectorAll(".js-plotly-plot")) plot(element, structuredClone({ data: element.data, layout: element.layout }));
});

/** Draws a plotly figure in the page's own colours. */
export function plot(element, { data, layout }) {
  const style = getComputedStyle(element.closest(".card"));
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
  return Plotly.react(element, data, layout, { displayModeBar: false, responsive: true });
}
