// Ties the page together: which conversation is open, and the reply that is being written.

import { streamChat } from "./client.js";
import { announce, byId, messageField } from "./dom.js";
import * as history from "./history.js";
import * as models from "./models.js";
import * as settings from "./settings.js";
import * as sidebar from "./sidebar.js";
import * as storage from "./storage.js";
import * as theme from "./theme.js";
import * as transcript from "./transcript.js";

/** @typedef {import("./history.js").Conversation} Conversation */

const prompt = byId("prompt");
const fitPrompt = messageField(prompt);

let current = history.open(storage.load("current"));
/** @type {AbortController | null} Set while the last message of the current conversation is being written. */
let writing = null;

/** Brings the screen up to date. */
function render() {
  const stopHadFocus = document.activeElement === byId("stop");
  byId("send").hidden = Boolean(writing);
  byId("stop").hidden = !writing;
  if (stopHadFocus && !writing) focusPrompt();
  sidebar.show(current, { open, remove });
  transcript.show(current.messages, writing ? null : { regenerate, resend });
}

/** Moves the focus to the message field, unless that would raise a keyboard over the reply. */
function focusPrompt() {
  (matchMedia("(pointer: coarse)").matches ? byId("scroller") : prompt).focus({ preventScroll: true });
}

/** @param {Conversation} conversation */
function open(conversation) {
  if (conversation !== current) stop();
  current = conversation;
  storage.save("current", current.messages.length > 0 ? current.id : null);
  render();
  transcript.follow();
  sidebar.close();
  focusPrompt();
}

/** @param {Conversation} conversation */
function remove(conversation) {
  if (!confirm(`Delete “${history.title(conversation)}”?`)) return;
  if (conversation.id === current.id) {
    stop();
    current = history.open(null);
  }
  history.remove(conversation);
  render();
  byId("new-chat").focus();
}

/** @param {string} text */
function send(text) {
  current.messages.push({ role: "user", content: text });
  generate();
}

/** @param {string} text Replaces the user's last message, and all that came after it. */
function resend(text) {
  current.messages.splice(current.messages.findLastIndex((message) => message.role === "user"));
  send(text);
}

/** Replaces the last reply. */
function regenerate() {
  current.messages.pop();
  generate();
}

/**
 * Asks for a reply and shows it as it comes.
 * @returns {Promise<void>}
 */
async function generate() {
  const messages = history.turns(current, settings.get("system"));
  const body = { model: models.chosen(), messages, ...settings.sampling() };
  const reply = { role: "assistant", content: "", reasoning: "" };
  writing = new AbortController();
  const { signal } = writing;
  current.messages.push(reply);
  history.save(current);
  open(current);
  announce("Writing a reply.");

  const onLoading = () => {
    const status = "The model is loading. Trying again…";
    transcript.update(reply, status);
    if (byId("announcer").textContent !== status) announce(status);
  };
  let frame = 0;
  const redraw = () => {
    frame = 0;
    if (!signal.aborted) transcript.update(reply);
  };
  try {
    for await (const piece of streamChat(body, { key: settings.get("key"), signal, onLoading })) {
      if (signal.aborted) return;
      reply.content += piece.content;
      reply.reasoning += piece.reasoning;
      reply.finish = piece.finish ?? reply.finish;
      reply.timings = piece.timings ?? reply.timings;
      frame ||= requestAnimationFrame(redraw);
    }
    models.recover();
  } catch (error) {
    if (signal.aborted) return;
    reply.error = error.message;
    if (error.status === 401) settings.open("key");
  } finally {
    cancelAnimationFrame(frame);
  }
  if (!signal.aborted) finish();
}

/** Ends the reply that is being written, if there is one, and keeps what has come. */
function stop() {
  if (!writing) return;
  writing.abort();
  current.messages.at(-1).finish ??= "stopped";
  finish();
}

/** Saves and shows the reply that has just ended. */
function finish() {
  writing = null;
  history.save(current);
  render();
  transcript.readOut(current.messages.at(-1));
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = prompt.value;
  if (writing || !text.trim()) return;
  prompt.value = "";
  fitPrompt();
  send(text);
};
byId("stop").onclick = stop;
byId("new-chat").onclick = () => open(history.open(null));
addEventListener("pagehide", stop);
history.watch((id) => {
  if (id === current.id && !writing) {
    current = history.open(id);
    render();
  } else {
    sidebar.show(current, { open, remove });
  }
});

theme.start();
sidebar.start();
transcript.start();
settings.start(models.refresh);
models.start();
render();
focusPrompt();
