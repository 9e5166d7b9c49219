"use strict";

const REFRESH_MS = 10_000;

for (const element of document.querySelectorAll("[data-figure]")) {
  const { data, layout } = JSON.parse(element.dataset.figure);
  const style = getComputedStyle(element);
  layout.font = { family: style.fontFamily, color: style.color, size: 12 };
  Plotly.newPlot(element, data, layout, { displayModeBar: false, responsive: true });
  if ("linked" in element.dataset) {
    element.on("plotly_click", ({ points }) => {
      location.search = new URLSearchParams({ window: points[0].customdata });
    });
  }
}

// A view of the present follows new windows, unless its reader has scrolled down or is typing.
const { latestWindow } = document.body.dataset;
if (latestWindow !== undefined) {
  setInterval(async () => {
    const address = new URL("v1/windows?limit=1", location.origin + location.pathname);
    const answer = await fetch(address).catch(() => null);
    document.querySelector("#stale").hidden = Boolean(answer?.ok);
    if (!answer?.ok || scrollY > 200 || document.activeElement.matches("input, dialog *")) return;
    const { windows } = await answer.json();
    if (String(windows[0]?.id ?? 0) !== latestWindow) location.reload();
  }, REFRESH_MS);
}
