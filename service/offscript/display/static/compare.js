"use strict";

const busy = () => document.querySelector("form[aria-busy]");
const rest = () => busy()?.removeAttribute("aria-busy");

// A second request would make the browser drop the first one's answer.
document.querySelector("main").addEventListener("submit", (event) => {
  if (busy()) event.preventDefault();
  else event.target.ariaBusy = "true";
});

// The reader has come back, or has stopped the loading.
addEventListener("pageshow", rest);
globalThis.navigation?.addEventListener("navigateerror", rest);
