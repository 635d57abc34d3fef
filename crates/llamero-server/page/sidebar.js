// The list of conversations, which is a drawer on a narrow screen.

import { button, byId, element } from "./dom.js";
import * as history from "./history.js";

/** @typedef {import("./history.js").Conversation} Conversation */

const menu = byId("menu");

/** Wires up the drawer. */
export function start() {
  menu.onclick = () => setOpen(true);
  byId("scrim").onclick = close;
  addEventListener("keydown", (event) => event.key === "Escape" && close());
  // The same width as in page.css.
  matchMedia("(max-width: 760px)").addEventListener("change", close);
}

/** Closes the drawer, if it is open. */
export function close() {
  if (menu.ariaExpanded === "true") setOpen(false);
}

/** @param {boolean} open */
function setOpen(open) {
  document.body.classList.toggle("drawer-open", open);
  menu.ariaExpanded = String(open);
  byId("main").inert = open;
  (open ? byId("new-chat") : menu).focus();
}

/**
 * @param {Conversation} current
 * @param {{open: (conversation: Conversation) => void, remove: (conversation: Conversation) => void}} actions
 */
export function show(current, actions) {
  const rows = history.all().map((conversation) => {
    const title = history.title(conversation);
    const ariaCurrent = conversation.id === current.id ? "true" : null;
    const open = button(title, () => actions.open(conversation), { className: "title", title, ariaCurrent });
    const remove = button("×", () => actions.remove(conversation), {
      className: "icon delete",
      title: "Delete",
      ariaLabel: `Delete ${title}`,
    });
    return element("li", {}, open, remove);
  });
  byId("conversations").replaceChildren(...rows);
}
