"use strict";

// The rules editor. The browser keeps a draft until it is put in force or discarded.
const editor = document.querySelector("#editor");
const draft = editor.querySelector("textarea");
const numbers = draft.previousElementSibling;
const [mistake, restored, preview] = ["#mistake", "#restored", "#preview"].map((id) => document.querySelector(id));
const KEY = `rules draft ${location.pathname}${location.search}`;
// A tab's own draft comes first, and the other store outlasts the tab. A browser may forbid either.
const STORES = ["sessionStorage", "localStorage"];
// The time of the version that the draft started from, which a restored draft brings along.
let seen = editor.dataset.seen;

function inStores(act) {
  return STORES.map((name) => {
    try {
      return act(globalThis[name]);
    } catch {
      return null;
    }
  });
}

const forget = (text) => inStores((store) => JSON.parse(store.getItem(KEY))?.text === text && store.removeItem(KEY));

function showNumbers(faulty) {
  const count = draft.value.split("\n").length;
  draft.rows = Math.max(count + 1, 12);
  const line = (_, index) => Object.assign(document.createElement(index + 1 === faulty ? "mark" : "div"), { textContent: index + 1 });
  numbers.replaceChildren(...Array.from({ length: count }, line));
}

function showMistake(words) {
  mistake.hidden = !words;
  mistake.textContent = words?.replace(/^The (upload|draft)(, line)?/, (_, __, line) => (line ? "Line" : "The draft"));
  const line = Number(mistake.textContent.match(/^Line (\d+)/)?.[1]);
  showNumbers(line);
  if (!line) return;
  // A caret and no selection, which the next key would replace.
  const end = draft.value.split("\n").slice(0, line).join("\n").length;
  draft.focus({ preventScroll: true });
  draft.setSelectionRange(end, end);
  numbers.querySelector("mark")?.scrollIntoView({ block: "center" });
}

draft.addEventListener("input", () => {
  inStores((store) => store.setItem(KEY, JSON.stringify({ text: draft.value, seen })));
  preview.classList.toggle("outdated", "shown" in preview.dataset);
  showNumbers();
});

editor.addEventListener("reset", () => {
  forget(draft.value);
  [draft.value, seen, restored.hidden] = [draft.defaultValue, editor.dataset.seen, true];
  showMistake(null);
});

editor.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (editor.ariaBusy) return;
  const saves = event.submitter.value === "save";
  const sending = { method: "POST", body: draft.value, type: "text/plain", expected: 400 };
  const answer = await request(editor, saves ? { ...sending, path: "v1/rules", seen } : { ...sending, path: "preview" });
  if (!answer) return;
  showMistake(answer.ok ? null : await reasonOf(answer));
  if (!answer.ok) return;
  if (saves) {
    const { workflow, version } = await answer.json();
    forget(sending.body);
    location.search = new URLSearchParams({ view: "rules", workflow: workflow ?? "", version });
    return;
  }
  // The service has escaped every value in it.
  preview.innerHTML = await answer.text();
  preview.querySelectorAll("a").forEach((link) => (link.target = "_blank"));
  preview.classList.remove("outdated");
  preview.dataset.shown = "";
  preview.scrollIntoView({ block: preview.offsetTop > editor.offsetTop ? "start" : "nearest" });
});

const kept = JSON.parse(inStores((store) => store.getItem(KEY)).find(Boolean) ?? null);
if (kept && kept.text !== draft.defaultValue) [draft.value, seen, restored.hidden] = [kept.text, kept.seen, false];
showNumbers();
