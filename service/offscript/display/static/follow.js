"use strict";

// An open tab follows the service. Only parts that changed are replaced, so that its reader keeps their place.
const REFRESH_MS = 10_000;
const CONTROLS = "a[href], input, select, button, summary";
const NO_ANSWER = "The service does not answer.";
const SIGNED_OUT = "You are signed out.";

const parts = () => [...document.querySelectorAll("[data-part]")];
// As they were sent: a chart or an opened fold changes the document's own markup.
const sent = new Map(parts().map((part) => [part.id, part.innerHTML]));

const stale = document.querySelector("#stale");
const signIn = stale.querySelector("a");
let latestRequest;

const firstValueOf = (field) => field.defaultValue ?? field.querySelector("[selected]")?.value ?? "";
const isTyped = (field) => field.value !== firstValueOf(field);
const draftsIn = (part) => [...part.querySelectorAll("form")].filter((f) => [...f.querySelectorAll("input, select")].some(isTyped));

// The same link or button, and failing that one with the same words: "Older" leads elsewhere after a new window.
function namesOf(control) {
  const words = [control.tagName, control.name, control.matches("summary") ? "" : control.textContent].join();
  const [href, form] = [control.getAttribute("href"), control.form?.dataset];
  return [[words, href, form?.path, form?.fixed].join(), href, !form && words];
}

function focusLike(names, part) {
  const controls = [...part.querySelectorAll(CONTROLS)];
  const match = names.map((name, rank) => name && controls.find((c) => namesOf(c)[rank] === name)).find(Boolean);
  if (!match) part.tabIndex = -1;
  (match ?? part).focus({ preventScroll: true });
}

// `:target` would not survive the replacement of its part.
function markTarget() {
  document.querySelector(".target")?.classList.remove("target");
  document.getElementById(location.hash.slice(1))?.classList.add("target");
}

function replace(part, fresh) {
  // An open menu would close under the reader's finger.
  if (CSS.supports("selector(:open)") && part.querySelector("select:open")) return;
  const drafts = draftsIn(part);
  const twins = drafts.map((draft) => [...fresh.querySelectorAll("form")].find((form) => form.isEqualNode(draft)));
  // A draft belongs to what it was typed beside. If that has changed, the part waits until it is sent or cleared.
  if (twins.includes(undefined)) return;
  const active = document.activeElement;
  const focused = active !== part && part.contains(active) && namesOf(active);
  const folds = [...part.querySelectorAll("details[id]")].map(({ id, open }) => ({ id, open }));
  part.querySelectorAll("[data-figure]").forEach((chart) => globalThis.Plotly?.purge(chart));
  sent.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  twins.forEach((twin, place) => twin.replaceWith(drafts[place]));
  for (const { id, open } of folds) document.getElementById(id)?.toggleAttribute("open", open);
  globalThis.drawCharts?.(part);
  if (focused) focusLike(focused, part);
  markTarget();
}

// Without a choice the service picks the segment, and must not pick another as an alert ends or a note is typed.
function stay() {
  const { segment } = document.body.dataset;
  if (segment && (document.querySelector("#now .pill.alerting") || draftsIn(document.querySelector("main")).length)) {
    history.replaceState(null, "", segment + location.hash);
  }
}

async function fetchAgain() {
  // An address made from this one's parts has no password in it, which fetch would refuse.
  const address = location.origin + location.pathname + location.search;
  const options = { headers: { Accept: "text/html" }, redirect: "manual", signal: AbortSignal.timeout(3 * REFRESH_MS) };
  const answer = await fetch(address, options);
  // The page never redirects, but a proxy does when its sign-in has ended.
  if ([401, 403].includes(answer.status) || answer.type === "opaqueredirect") return { problem: SIGNED_OUT };
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (answer.ok && fresh.querySelector("[data-part]")) return { fresh };
  return { problem: fresh.querySelector("#problem")?.textContent ?? NO_ANSWER };
}

async function refresh() {
  if (document.hidden || document.querySelector("dialog[open]")) return;
  stay();
  const request = (latestRequest = fetchAgain().catch(() => ({ problem: NO_ANSWER })));
  const { fresh, problem } = await request;
  // An older answer may lack a mark that was just made.
  if (request !== latestRequest) return;
  stale.hidden = !problem;
  stale.firstChild.textContent = problem;
  signIn.hidden = problem !== SIGNED_OUT;
  // A form that is under way must stay for its answer.
  if (problem || document.querySelector("dialog[open], form[aria-busy]")) return;
  document.title = fresh.title;
  document.body.dataset.segment = fresh.body.dataset.segment ?? "";
  for (const part of parts()) {
    const own = fresh.getElementById(part.id);
    if (own.innerHTML !== sent.get(part.id)) replace(part, own);
  }
}

// Drafts stay in this tab, which asks again when it is looked at.
signIn.addEventListener("click", () => (signIn.target = draftsIn(document.querySelector("main")).length ? "_blank" : ""));

function keepFollowing() {
  // Without a sign-in, each request could bring up the browser's prompt.
  const ask = async () => (stale.hidden || signIn.hidden) && refresh();
  setTimeout(() => ask().finally(keepFollowing), REFRESH_MS);
}

markTarget();
addEventListener("hashchange", markTarget);

// By then the scripts that draw charts are there.
addEventListener("load", () => {
  document.addEventListener("visibilitychange", refresh);
  keepFollowing();
});
