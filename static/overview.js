import { plot } from "./plots.js";

for (const element of document.querySelectorAll(".plot")) {
  await plot(element, JSON.parse(element.dataset.figure));
  element.on("plotly_click", ({ points }) => location.assign(`${element.dataset.traces}?${points[0].customdata[1]}`));
}
