// The conversations. Each is stored by itself, so that two tabs do not overwrite each other's.

import * as storage from "./storage.js";

const PREFIX = "chat.";

/**
 * @typedef {object} Message
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {string} [reasoning]
 * @property {string} [finish] The server's finish reason, or "stopped" if the user ended the reply.
 * @property {string} [error]
 * @property {{prompt_n?: number, cache_n?: number, predicted_n?: number, predicted_per_second?: number}} [timings]
 *
 * @typedef {{id: string, updated: number, messages: Message[]}} Conversation
 */

/** @type {Map<string, Conversation>} */
const conversations = new Map();
storage.names().forEach(read);

/**
 * Brings one stored conversation into memory, or forgets it if it is gone or damaged.
 * @param {string} name
 * @returns {string | null} Its id, or null if the name is not a conversation's.
 */
function read(name) {
  if (!name.startsWith(PREFIX)) return null;
  const id = name.slice(PREFIX.length);
  const { messages, updated } = storage.load(name) ?? {};
  const sound = (message) =>
    ["user", "assistant"].includes(message?.role) &&
    typeof message.content === "string" &&
    typeof (message.reasoning ?? "") === "string";
  if (Array.isArray(messages) && messages.length > 0 && messages.every(sound)) {
    conversations.set(id, { id, updated: Number(updated) || 0, messages });
  } else {
    conversations.delete(id);
  }
  return id;
}

/** @returns {Conversation[]} Newest first. */
export function all() {
  return [...conversations.values()].sort((a, b) => b.updated - a.updated);
}

/**
 * @param {string | null} id
 * @returns {Conversation} That conversation, or else a new one, which is not listed until it is saved.
 */
export function open(id) {
  if (conversations.has(id)) return conversations.get(id);
  // crypto.randomUUID is withheld from plain HTTP.
  return { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), updated: 0, messages: [] };
}

/** @param {Conversation} conversation */
export function save(conversation) {
  conversation.updated = Date.now();
  conversations.set(conversation.id, conversation);
  storage.save(PREFIX + conversation.id, conversation);
}

/** @param {Conversation} conversation */
export function remove({ id }) {
  conversations.delete(id);
  storage.save(PREFIX + id, null);
}

/**
 * Keeps up with other tabs.
 * @param {(id: string) => void} listener Told which conversation has changed or gone.
 */
export function watch(listener) {
  storage.watch((name) => {
    const id = read(name);
    if (id) listener(id);
  });
}

/**
 * @param {Conversation} conversation
 * @returns {string}
 */
export function title({ messages }) {
  return [...messages[0].content.slice(0, 400).replace(/\s+/g, " ").trim()].slice(0, 80).join("");
}

/**
 * The messages as the server takes them. Empty replies are left out and the turns around them joined, because some
 * chat templates refuse roles that do not alternate.
 * @param {Conversation} conversation
 * @param {string} system
 * @returns {{role: string, content: string}[]}
 */
export function turns({ messages }, system) {
  const result = system.trim() ? [{ role: "system", content: system }] : [];
  for (const { role, content } of messages.filter((message) => message.content)) {
    if (result.at(-1)?.role === role) result.at(-1).content += `\n\n${content}`;
    else result.push({ role, content });
  }
  return result;
}
