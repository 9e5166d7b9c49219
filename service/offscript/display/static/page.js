"use strict";

// Plotly would set at least five dates side by side, which overprint on a phone.
const DATE_LABEL_PX = 120;

function drawCharts(within) {
  for (const element of within.querySelectorAll("[data-figure]")) {
    const { data, layout } = JSON.parse(element.dataset.figure);
    const style = getComputedStyle(element);
    layout.font = { family: style.fontFamily, color: style.color, size: 12 };
    if (layout.xaxis.type === "date") layout.xaxis.nticks = Math.floor(element.clientWidth / DATE_LABEL_PX);
    Plotly.newPlot(element, data, layout, { displayModeBar: false, responsive: true });
    if ("linked" in element.dataset) {
      element.on("plotly_click", ({ points }) => {
        location.search = new URLSearchParams({ window: points[0].customdata });
      });
    }
  }
}

drawCharts(document);
