// Light or dark: the system's choice, unless the user has toggled away from it.

import { byId } from "./dom.js";
import * as storage from "./storage.js";

/** Applies the theme and wires up its button. */
export function start() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const toggle = byId("theme");
  let chosen = storage.load("dark");
  const isDark = () => Boolean(chosen ?? system.matches);
  const apply = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    toggle.ariaPressed = String(isDark());
  };
  toggle.onclick = () => {
    // Toggling back to the system's theme follows the system again.
    chosen = isDark() === system.matches ? !system.matches : null;
    storage.save("dark", chosen);
    apply();
  };
  system.addEventListener("change", apply);
  apply();
}
