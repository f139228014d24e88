// @ts-check
// Keeps the page fresh, copies commands and accepts losses. Everything else works without it.
"use strict";

const REFRESH_EVERY_MS = 3000;
const PATIENCE_MS = 10000;
// Built anew, since fetch refuses an address that holds a password.
const HERE = location.origin + location.pathname;
// A refused token then gets its answer at once, and no prompt for a password.
const FROM_SCRIPT = { "X-Requested-With": "fetch" };

/**
 * Changes only what differs, so that focus, scrolling, a selection and an opened list survive.
 * @param {Node} shown
 * @param {Node} fresh
 */
function patch(shown, fresh) {
  // An output holds what this script has to say.
  if (shown instanceof HTMLOutputElement || shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const children = [...fresh.childNodes];
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(child);
    else if (old.nodeName === child.nodeName) patch(old, child);
    else old.replaceWith(child);
  });
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
}

/**
 * Only the browser knows the scheme and the path at which a reverse proxy serves the page.
 * @param {Document} page
 */
function fillInAddress(page) {
  const address = HERE.replace(/\/$/, "");
  const word = /^[\w.:/-]+$/.test(address) ? address : `'${address.replaceAll("'", "%27")}'`;
  for (const place of page.querySelectorAll(".here")) place.textContent = word;
}

/**
 * @param {Response} reply
 * @param {string} body
 */
function problemOf(reply, body) {
  try {
    return String(JSON.parse(body).error ?? `status ${reply.status}`);
  } catch {
    return `status ${reply.status}`;
  }
}

/**
 * @param {string} title
 * @param {string} words
 */
function showStale(title, words) {
  const bar = document.getElementById("stale");
  document.title = `${title} · offsetwatch`;
  bar?.replaceChildren(`${words} This is how things stood at ${bar.dataset.time}.`);
  bar?.removeAttribute("hidden");
}

async function refresh() {
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const reply = await fetch(HERE + location.search, { headers: FROM_SCRIPT, signal });
    const body = await reply.text();
    const fresh = new DOMParser().parseFromString(body, "text/html");
    if (reply.status === 401) {
      showStale("Token refused", "The token is no longer accepted. Reload the page, and sign in with the new one.");
    } else if (fresh.getElementById("stale")) {
      document.title = fresh.title;
      fillInAddress(fresh);
      patch(document.body, fresh.body);
    } else if (reply.headers.get("Content-Type") === "application/json") {
      showStale("Refused", `The page is refused: ${problemOf(reply, body)}.`);
    } else {
      // A proxy's error page is no news of offsetwatch.
      throw new Error(`status ${reply.status}`);
    }
  } catch {
    showStale("Not answering", "offsetwatch is not answering.");
  }
}

async function keepFresh() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_EVERY_MS));
    if (!document.hidden) await refresh();
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {object} losses
 */
async function accept(form, losses) {
  const say = (/** @type {string} */ words) => form.querySelector("output")?.replaceChildren(words);
  const body = JSON.stringify({ ...losses, reason: new FormData(form).get("reason") });
  say("");
  try {
    const headers = { ...FROM_SCRIPT, "Content-Type": "application/json" };
    const signal = AbortSignal.timeout(2 * PATIENCE_MS);
    const reply = await fetch(new URL("api/v1/accept", HERE), { method: "POST", headers, body, signal });
    if (reply.ok) await refresh();
    else say(`Not accepted: ${problemOf(reply, await reply.text())}.`);
  } catch {
    say("offsetwatch did not answer, so the loss may still be open.");
  }
}

/** @param {HTMLButtonElement} button */
function copy(button) {
  if (!button.previousElementSibling) return;
  getSelection()?.selectAllChildren(button.previousElementSibling);
  // navigator.clipboard is missing over plain HTTP, except on localhost.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement && target.closest(".command")) copy(target);
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});
document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement && event.target.dataset.accept)) return;
  event.preventDefault();
  accept(event.target, JSON.parse(event.target.dataset.accept));
});
fillInAddress(document);
keepFresh();
