// The settings dialog, and the values that it keeps.

import { byId } from "./dom.js";
import * as storage from "./storage.js";

const dialog = byId("settings");
const form = byId("settings-form");
const fields = [...form.querySelectorAll("[name]")];
const numbers = fields.filter((field) => field.type === "number");

/** @type {Record<string, string>} The text of each field, by its name. */
let values = storage.load("settings") ?? {};

/**
 * @param {string} name
 * @returns {string} Empty if the user has not set it.
 */
export function get(name) {
  return typeof values[name] === "string" ? values[name] : "";
}

/** @returns {Record<string, number>} The numbers that the user has set, by their keys in a request. */
export function sampling() {
  return Object.fromEntries(numbers.filter(({ name }) => get(name)).map(({ name }) => [name, Number(get(name))]));
}

/**
 * Shows the server's defaults as placeholders.
 * @param {{n_ctx?: number, params?: Record<string, unknown>}} [defaults]
 */
export function showDefaults(defaults) {
  for (const field of numbers) {
    const value = defaults?.params?.[field.name];
    // Values out of range stand for "no limit" or "random". Rounding undoes the widening of a 32-bit float.
    const real = typeof value === "number" && value >= (field.min || -Infinity) && value <= (field.max || Infinity);
    field.placeholder = real ? String(Number(value.toFixed(6))) : "default";
  }
  byId("context-size").textContent = defaults?.n_ctx ? `The context holds ${defaults.n_ctx} tokens.` : "";
}

/** @param {string} [focus] The name of the field to start in. */
export function open(focus) {
  if (!dialog.open) {
    for (const field of fields) field.value = get(field.name);
    dialog.showModal();
  }
  if (focus) form.elements[focus].focus();
}

/**
 * Wires up the dialog.
 * @param {() => void} onKeyChange
 */
export function start(onKeyChange) {
  const adopt = (next) => {
    const key = get("key");
    values = next;
    if (get("key") !== key) onKeyChange();
  };
  byId("open-settings").onclick = () => open();
  byId("cancel-settings").onclick = () => dialog.close();
  byId("reset-sampling").onclick = () => numbers.forEach((field) => (field.value = ""));
  form.onsubmit = () => {
    adopt(Object.fromEntries(fields.map((field) => [field.name, field.value.trim()])));
    storage.save("settings", values);
  };
  storage.watch((name) => {
    if (name === "settings") adopt(storage.load(name) ?? {});
  });
}
