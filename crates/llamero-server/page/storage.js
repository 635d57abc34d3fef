// JSON values in localStorage, which may be full, blocked or damaged. Nothing here throws.

import { byId } from "./dom.js";

const PREFIX = "llamero.";

/** @type {Set<string>} The names whose newest value is only in memory. */
const unsaved = new Set();

/**
 * @param {string} name
 * @returns {any} Null if there is no such value, or it cannot be read.
 */
export function load(name) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + name));
  } catch {
    return null;
  }
}

/**
 * Stores a value, and tells the user for as long as any could not be stored.
 * @param {string} name
 * @param {unknown} value Null removes it.
 */
export function save(name, value) {
  unsaved.delete(name);
  try {
    if (value === null) localStorage.removeItem(PREFIX + name);
    else localStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    if (value !== null) unsaved.add(name);
  }
  byId("storage-notice").textContent =
    unsaved.size > 0 ? "This browser's storage is full or blocked, so some changes will be lost on leaving." : "";
}

/** @returns {string[]} The name of every stored value. */
export function names() {
  try {
    return Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
  } catch {
    return [];
  }
}

/**
 * Listens for what other tabs store or remove.
 * @param {(name: string) => void} listener
 */
export function watch(listener) {
  addEventListener("storage", ({ key }) => {
    if (key?.startsWith(PREFIX)) listener(key.slice(PREFIX.length));
  });
}
