// What the server has to offer: the model's name or a picker, and its defaults.

import { fetchProps, listModels } from "./client.js";
import { byId } from "./dom.js";
import * as settings from "./settings.js";
import * as storage from "./storage.js";

const picker = byId("model");
const heading = byId("model-name");
const notice = byId("server-notice");

let preferred = storage.load("model");
let asking = new AbortController();

/** @returns {string | undefined} The model to ask for, if there is a choice. */
export function chosen() {
  return picker.hidden ? undefined : picker.value;
}

/** Wires up the picker, and asks the server for the first time. */
export function start() {
  picker.onchange = () => {
    preferred = picker.value;
    storage.save("model", preferred);
    refresh();
  };
  refresh();
}

/** Asks the server again if it has not answered yet. */
export function recover() {
  if (notice.textContent) refresh();
}

/**
 * Asks the server about its models, and says what is wrong if it does not tell.
 * @returns {Promise<void>}
 */
export async function refresh() {
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  const call = { key: settings.get("key"), signal, onLoading: () => (notice.textContent = "The model is loading…") };
  try {
    const ids = await listModels(call);
    picker.replaceChildren(...ids.map((id) => new Option(id, id, false, id === preferred)));
    picker.hidden = ids.length < 2;
    heading.classList.toggle("unseen", !picker.hidden);
    settings.showDefaults();
    const props = await fetchProps(chosen(), call);
    heading.textContent = props.model_alias || chosen() || ids[0] || "llamero";
    settings.showDefaults(props.default_generation_settings);
    notice.textContent = "";
  } catch (error) {
    if (!signal.aborted) notice.textContent = error.message;
  }
}
