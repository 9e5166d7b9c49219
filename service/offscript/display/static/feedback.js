"use strict";

// Sends marks and names. follow.js then shows the result in place, so that other drafts stay.
const refusal = document.querySelector("#refusal");
const token = refusal.querySelector("input");
const retry = refusal.querySelector("[value=retry]");
const NEEDS_ADMIN = "This can be changed only with the admin token, and you are not signed in with it.";

function setBusy(form, isBusy) {
  form.ariaBusy = isBusy || null;
  for (const input of form.querySelectorAll("input")) input.readOnly = isBusy;
}

async function showSaved(form, button) {
  for (const input of form.querySelectorAll("input")) input.defaultValue = input.value;
  // The form has been used, but stays if its part waits for another draft.
  form.dataset.saved = "";
  sent.delete(form.closest("[data-part]")?.id);
  await refresh();
  button.textContent = form.dataset.method === "DELETE" ? "Done" : "Saved";
  form.inert = true;
}

async function send(form, button, replacesUnseen = false) {
  const { method, path, seen, name = "", fixed = "{}" } = form.dataset;
  const fields = { ...JSON.parse(fixed), ...Object.fromEntries(new FormData(form, button)) };
  // An address made from this one's parts has no password in it, which fetch would refuse.
  const address = new URL(`v1/feedback/${path}${encodeURIComponent(name)}`, location.origin + location.pathname);
  if (seen && !replacesUnseen) address.searchParams.set("seen", seen);
  setBusy(form, true);
  const answer = await fetch(address, {
    method,
    headers: { "Content-Type": "application/json", ...(token.value && { Authorization: `Bearer ${token.value}` }) },
    // With a token typed here, a refusal must not bring up the browser's own prompt.
    credentials: token.value ? "omit" : "same-origin",
    body: method === "DELETE" ? undefined : JSON.stringify(fields),
  }).catch(() => null);
  const { detail } = (await answer?.json().catch(() => null)) ?? {};
  setBusy(form, false);
  if (answer?.ok) return showSaved(form, button);

  const lacksToken = [401, 403].includes(answer?.status);
  const isUnseen = answer?.status === 409;
  const reason = typeof detail === "string" ? detail : NO_ANSWER;
  const denial = token.value ? "That is not the admin token." : NEEDS_ADMIN;
  refusal.querySelector("p").textContent = lacksToken ? denial : reason;
  token.hidden = !lacksToken;
  if (lacksToken) token.value = "";
  retry.textContent = isUnseen ? "Replace it" : "Try again";
  retry.hidden = isUnseen && method === "DELETE";
  refusal.returnValue = "";
  refusal.onclose = () => (refusal.returnValue === "retry" ? send(form, button, isUnseen) : refresh());
  refusal.showModal();
  // A second Enter must not replace it unread.
  if (isUnseen) retry.nextElementSibling.focus();
}

// On the document, since a screen that follows the service replaces its forms.
document.addEventListener("submit", (event) => {
  if (!event.target.matches("form[data-path]")) return;
  event.preventDefault();
  if (!event.target.matches("[aria-busy], [data-saved]")) send(event.target, event.submitter);
});
