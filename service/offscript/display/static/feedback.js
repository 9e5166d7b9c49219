"use strict";

const refusal = document.querySelector("#refusal");
const token = refusal.querySelector("input");
const NEEDS_ADMIN = "This can be changed only with the admin token, and you are signed in without it.";

async function send(form, button) {
  const { method, path, name = "", fixed = "{}" } = form.dataset;
  const fields = { ...JSON.parse(fixed), ...Object.fromEntries(new FormData(form, button)) };
  // An address made from this one's parts has no password in it, which fetch would refuse.
  const address = new URL(`v1/feedback/${path}${encodeURIComponent(name)}`, location.origin + location.pathname);
  const answer = await fetch(address, {
    method,
    headers: { "Content-Type": "application/json", ...(token.value && { Authorization: `Bearer ${token.value}` }) },
    // With a token typed here, a refusal must not bring up the browser's own prompt.
    credentials: token.value ? "omit" : "same-origin",
    body: method === "DELETE" ? undefined : JSON.stringify(fields),
  }).catch(() => null);
  if (answer?.ok) return location.reload();

  const lacksToken = [401, 403].includes(answer?.status);
  const { detail } = (await answer?.json().catch(() => null)) ?? {};
  const reason = typeof detail === "string" ? detail : "The service does not answer.";
  const denial = token.value ? "That is not the admin token." : NEEDS_ADMIN;
  refusal.querySelector("p").textContent = lacksToken ? denial : reason;
  token.hidden = !lacksToken;
  if (lacksToken) token.value = "";
  refusal.returnValue = "";
  refusal.onclose = () => refusal.returnValue === "retry" && send(form, button);
  refusal.showModal();
}

// On the document, since a screen that follows the service replaces its forms.
document.addEventListener("submit", (event) => {
  if (!event.target.matches("form[data-path]")) return;
  event.preventDefault();
  send(event.target, event.submitter);
});
