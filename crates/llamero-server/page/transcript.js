// The messages on the screen. The view follows the end of them unless the user has scrolled up.

import { announce, button, byId, copyButton, element, messageField, patch } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

/**
 * @typedef {import("./history.js").Message} Message
 * @typedef {{regenerate: () => void, resend: (text: string) => void}} Actions
 */

const ENDINGS = new Map([
  ["length", "The reply was cut off: it reached the token limit or the end of the context."],
  ["stopped", "Stopped."],
]);

const scroller = byId("scroller");
const list = byId("messages");
const latest = byId("latest");

/** @type {WeakMap<Message, HTMLElement>} Elements are kept, and with them whether the reasoning is open. */
const articles = new WeakMap();
let following = true;
let lastTop = 0;

/** Wires up scrolling. */
export function start() {
  scroller.addEventListener("scroll", track);
  latest.onclick = () => {
    follow();
    scroller.focus();
  };
  new ResizeObserver(settle).observe(scroller);
}

/** Scrolls to the end and stays there. */
export function follow() {
  following = true;
  settle();
}

/** Notes whether the user has left the end or come back to it. */
function track() {
  const gap = scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;
  if (gap < 4) following = true;
  else if (scroller.scrollTop < lastTop) following = false;
  lastTop = scroller.scrollTop;
  latest.hidden = following;
}

/** Goes back to the end after a change, if the view was there. */
function settle() {
  if (following) scroller.scrollTop = scroller.scrollHeight;
  track();
}

/**
 * Shows a conversation.
 * @param {Message[]} messages
 * @param {Actions | null} actions Null while the last message is being written.
 */
export function show(messages, actions) {
  track();
  const lastUser = messages.findLast((message) => message.role === "user");
  const nodes = messages.map((message) => {
    if (!articles.has(message)) articles.set(message, message.role === "user" ? question(message) : reply());
    const article = articles.get(message);
    const last = message === messages.at(-1);
    article.ariaBusy = String(last && !actions);
    article.querySelector(".editor")?.remove();
    const tools = [];
    if (message === lastUser && actions) tools.push(button("Edit", () => edit(article, message, actions)));
    if (message.role === "assistant" && (actions || !last)) {
      draw(article, message, false);
      if (message.content) tools.push(copyButton("Copy reply", () => message.content));
      if (last) tools.push(button("Regenerate", actions.regenerate));
      tools.push(statistics(message.timings));
    }
    article.querySelector(".tools").replaceChildren(...tools);
    return article;
  });
  // Nodes that stay are not moved, which would drop a selection.
  const kept = new Set(nodes);
  for (const node of [...list.children]) if (!kept.has(node)) node.remove();
  for (const node of nodes) if (!node.isConnected) list.append(node);
  settle();
}

/**
 * Redraws a reply that is being written.
 * @param {Message} message
 * @param {string} [status] Why no text has come yet.
 */
export function update(message, status = "") {
  // The user may have scrolled since the last scroll event.
  track();
  const article = articles.get(message);
  draw(article, message, true);
  article.querySelector(".note").textContent = status;
  settle();
}

/**
 * Has a screen reader say a finished reply. Token by token, it could not be followed.
 * @param {Message} message
 */
export function readOut(message) {
  const article = articles.get(message);
  announce([".content", ".note", ".error"].map((part) => article.querySelector(part).innerText).join(" ").trim());
}

/**
 * @param {Message} message
 * @returns {HTMLElement}
 */
function question(message) {
  const content = element("div", { className: "content", dir: "auto" }, message.content);
  return element("article", { className: "user", ariaLabel: "You" }, content, element("div", { className: "tools" }));
}

/** @returns {HTMLElement} The empty frame of a reply. */
function reply() {
  return element(
    "article",
    { className: "assistant", ariaLabel: "Assistant" },
    element("details", { hidden: true }, element("summary"), element("div", { className: "reasoning markdown" })),
    element("div", { className: "content markdown" }),
    element("p", { className: "note" }),
    element("p", { className: "error" }),
    element("div", { className: "tools" }),
  );
}

/** @type {WeakMap<HTMLElement, string>} The Markdown that each element shows. */
const sources = new WeakMap();

/**
 * @param {HTMLElement} article
 * @param {Message} message
 * @param {boolean} writing
 */
function draw(article, message, writing) {
  for (const part of ["reasoning", "content"]) {
    const node = article.querySelector(`.${part}`);
    const text = message[part] ?? "";
    if (sources.get(node) !== text) patch(node, renderMarkdown(text));
    sources.set(node, text);
  }
  const empty = !writing && !message.content && !message.error;
  article.querySelector("details").hidden = !message.reasoning?.trim();
  article.querySelector("summary").textContent = writing && !message.content ? "Reasoning…" : "Reasoning";
  article.querySelector(".note").textContent = ENDINGS.get(message.finish) ?? (empty ? "The reply is empty." : "");
  article.querySelector(".error").textContent = message.error ?? "";
}

/**
 * @param {Message["timings"]} timings
 * @returns {HTMLElement | string} The server's own figures. Without them nothing is shown: a chunk is not a token.
 */
function statistics(timings) {
  if (!Number.isFinite(timings?.predicted_per_second)) return "";
  const { predicted_per_second: rate, predicted_n: count, prompt_n: read = 0, cache_n: cached = 0 } = timings;
  const parts = [`${rate.toFixed(1)} tokens/s`, `${count} ${count === 1 ? "token" : "tokens"}`];
  parts.push(`prompt ${read + cached}${cached ? ` (${cached} cached)` : ""}`);
  return element("span", { className: "statistics" }, parts.join(" · "));
}

/**
 * Opens an editor in place of the user's message.
 * @param {HTMLElement} article
 * @param {Message} message
 * @param {Actions} actions
 */
function edit(article, message, actions) {
  const cancel = () => {
    form.remove();
    article.querySelector(".tools button").focus();
  };
  const field = element("textarea", { value: message.content, rows: 1, dir: "auto", ariaLabel: "Edited message" });
  const buttons = element(
    "div",
    { className: "buttons" },
    button("Cancel", cancel, { className: "outlined" }),
    element("button", { className: "primary" }, "Resend"),
  );
  const form = element("form", { className: "editor" }, field, buttons);
  form.onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) cancel();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (field.value.trim()) actions.resend(field.value);
  };
  article.append(form);
  const fit = messageField(field);
  fit();
  field.focus();
}
