"use strict";

// On a phone the filters start folded, so that a link to a list lands on its rows.
if (matchMedia("(min-width: 761px)").matches) document.querySelector("#filters")?.toggleAttribute("open", true);
