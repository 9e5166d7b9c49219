"use strict";

// An open tab follows the service. Only parts that changed are replaced, so that its reader keeps their place.
const REFRESH_MS = 10_000;
const CONTROLS = "a[href], input, button, summary";

const parts = () => [...document.querySelectorAll("[data-part]")];
// As they were sent: a chart or an opened fold changes the document's own markup.
const sent = new Map(parts().map((part) => [part.id, part.innerHTML]));

const hasDraft = (part) => [...part.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);

// The same link or button, and failing that one with the same words: "Older" leads elsewhere after a new window.
function namesOf(control) {
  const words = [control.tagName, control.name, control.matches("summary") ? "" : control.textContent].join();
  const form = control.form?.dataset;
  return [[words, control.getAttribute("href"), form?.name, form?.fixed].join(), control.getAttribute("href"), words];
}

function focusLike(names, part) {
  const controls = [...part.querySelectorAll(CONTROLS)];
  const match = names.map((name, rank) => name && controls.find((c) => namesOf(c)[rank] === name)).find(Boolean);
  if (!match) part.tabIndex = -1;
  (match ?? part).focus({ preventScroll: true });
}

function replace(part, html) {
  const focused = part.contains(document.activeElement) && namesOf(document.activeElement);
  const folds = [...part.querySelectorAll("details[id]")].map(({ id, open }) => ({ id, open }));
  part.querySelectorAll("[data-figure]").forEach((chart) => Plotly.purge(chart));
  part.innerHTML = html;
  sent.set(part.id, html);
  for (const { id, open } of folds) document.getElementById(id)?.toggleAttribute("open", open);
  drawCharts(part);
  if (focused) focusLike(focused, part);
}

// Without a choice the service picks the segment, and must not pick another as an alert ends or a note is typed.
function stay() {
  const { segment } = document.body.dataset;
  if (segment && (document.querySelector("#now .pill.alerting") || parts().some(hasDraft))) {
    history.replaceState(null, "", segment + location.hash);
  }
}

async function fetchAgain() {
  // An address made from this one's parts has no password in it, which fetch would refuse.
  const address = location.origin + location.pathname + location.search;
  const answer = await fetch(address, { signal: AbortSignal.timeout(3 * REFRESH_MS) });
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  return answer.ok && fresh.querySelector("[data-part]") ? fresh : null;
}

async function refresh() {
  if (document.hidden || document.querySelector("dialog[open]")) return;
  stay();
  const fresh = await fetchAgain().catch(() => null);
  document.querySelector("#stale").hidden = Boolean(fresh);
  if (!fresh) return;
  document.title = fresh.title;
  document.body.dataset.segment = fresh.body.dataset.segment ?? "";
  for (const part of parts()) {
    const html = fresh.getElementById(part.id).innerHTML;
    // A note belongs to the change that it was typed beside, so its part waits until it is sent or cleared.
    if (html !== sent.get(part.id) && !hasDraft(part)) replace(part, html);
  }
}

// A mark reloads the page.
addEventListener("pagehide", () => {
  const part = document.activeElement.closest("[data-part]");
  sessionStorage.setItem("focus", JSON.stringify(part && { id: part.id, names: namesOf(document.activeElement) }));
});
if (performance.getEntriesByType("navigation")[0]?.type === "reload") {
  const focus = JSON.parse(sessionStorage.getItem("focus"));
  if (focus) addEventListener("load", () => focusLike(focus.names, document.getElementById(focus.id)));
}

function keepFollowing() {
  setTimeout(() => refresh().finally(keepFollowing), REFRESH_MS);
}

// By then the scripts that draw charts are there.
addEventListener("load", () => {
  document.addEventListener("visibilitychange", refresh);
  keepFollowing();
});
