// Draws the overview's plots. A click on a point lists the traces behind it.
import { plot } from "./plots.js";

for (const element of document.querySelectorAll(".plot")) {
  await plot(element, JSON.parse(element.dataset.figure));
  element.on("plotly_click", ({ points }) => {
    const query = points[0].customdata[1];
    if (query) {
      location.assign(`${element.dataset.traces}?${query}`);
    }
  });
}
