"use strict";

// Sends what changes something. follow.js then shows the result in place, so that other drafts stay.
const refusal = document.querySelector("#refusal");
const token = refusal.querySelector("input");
const retry = refusal.querySelector("[value=retry]");
const NEEDS_ADMIN = "This can be done only with the admin token. You then stay signed in with it, until you sign out.";

// An address made from this one's parts has no password in it, which fetch would refuse.
const addressOf = (path) => new URL(path, location.origin + location.pathname);
const reasonOf = async (answer) => (await answer?.json().catch(() => null))?.detail;

function setBusy(form, isBusy) {
  form.ariaBusy = isBusy || null;
  for (const input of form.querySelectorAll("input, textarea")) input.readOnly = isBusy;
}

// Resolves to whether the reader wants another try.
function ask(words, { needsToken, isUnseen, mayRetry }) {
  refusal.querySelector("p").textContent = words;
  token.hidden = !needsToken;
  token.value = refusal.returnValue = "";
  retry.textContent = isUnseen ? "Replace it" : "Try again";
  retry.hidden = !mayRetry;
  refusal.showModal();
  // A second Enter must not replace it unread.
  if (isUnseen) retry.nextElementSibling.focus();
  return new Promise((resolve) => (refusal.onclose = () => resolve(refusal.returnValue === "retry")));
}

// Resolves to the answer if it is a success or has the status `expected`, and to null if the reader gives up.
async function request(form, { method, path, seen, body, type, expected }) {
  for (let hasSignedIn = false; ; ) {
    const address = addressOf(path);
    if (seen) address.searchParams.set("seen", seen);
    setBusy(form, true);
    const answer = await fetch(address, { method, body, headers: { "Content-Type": type } }).catch(() => null);
    setBusy(form, false);
    if (answer && (answer.ok || answer.status === expected)) return answer;

    const reason = await reasonOf(answer);
    const needsToken = [401, 403].includes(answer?.status) && String(reason).includes("token");
    const isUnseen = answer?.status === 409;
    const denial = hasSignedIn ? "That is not the admin token." : NEEDS_ADMIN;
    const words = needsToken ? denial : typeof reason === "string" ? reason : NO_ANSWER;
    if (!(await ask(words, { needsToken, isUnseen, mayRetry: !(isUnseen && method === "DELETE") }))) {
      refresh();
      return null;
    }
    if (isUnseen) seen = null;
    if (needsToken) {
      // The session's cookie keeps the token for every screen, and no script can read it.
      const signing = { method: "POST", body: new URLSearchParams({ token: token.value }), redirect: "manual" };
      token.value = "";
      await fetch(addressOf("sign-in"), signing).catch(() => null);
      hasSignedIn = true;
    }
  }
}

async function send(form, button) {
  const { method, path, seen, fixed = "{}" } = form.dataset;
  const fields = { ...JSON.parse(fixed), ...Object.fromEntries(new FormData(form, button)) };
  const body = method === "DELETE" ? undefined : JSON.stringify(fields);
  if (!(await request(form, { method, path, seen, body, type: "application/json" }))) return;
  for (const input of form.querySelectorAll("input")) input.defaultValue = input.value;
  // The form has been used, but stays if its part waits for another draft.
  form.dataset.saved = "";
  sent.delete(form.closest("[data-part]")?.id);
  await refresh();
  button.textContent = method === "DELETE" ? "Done" : "Saved";
  form.inert = true;
}

// On the document, since a screen that follows the service replaces its forms.
document.addEventListener("submit", (event) => {
  if (!event.target.matches("form[data-path]")) return;
  event.preventDefault();
  if (!event.target.matches("[aria-busy], [data-saved]")) send(event.target, event.submitter);
});
