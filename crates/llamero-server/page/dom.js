// Small helpers for building and updating the document.

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  return document.getElementById(id);
}

/**
 * Makes an element. Children that are strings become text, never markup.
 * @param {string} tag
 * @param {Record<string, unknown>} [properties]
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/**
 * @param {string} label
 * @param {(event: MouseEvent) => void} onclick
 * @param {Record<string, unknown>} [properties]
 * @returns {HTMLButtonElement}
 */
export function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, label);
}

/**
 * Makes a button that copies text, and says for a moment whether that worked.
 * @param {string} name What a screen reader calls the button.
 * @param {() => string} text
 * @returns {HTMLButtonElement}
 */
export function copyButton(name, text) {
  const node = button("Copy", async () => {
    const outcome = (await copy(text())) ? "Copied" : "Could not copy";
    node.textContent = outcome;
    announce(outcome);
    setTimeout(() => (node.textContent = "Copy"), 1500);
  }, { ariaLabel: name });
  return node;
}

/**
 * @param {string} text
 * @returns {Promise<boolean>} Whether the clipboard took the text.
 */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Browsers withhold that API from plain HTTP, which is how a server on the local network is usually reached.
    const focused = document.activeElement;
    const field = element("textarea", { className: "unseen", value: text, readOnly: true });
    document.body.append(field);
    field.select();
    const copied = document.execCommand("copy");
    field.remove();
    focused?.focus();
    return copied;
  }
}

/**
 * Has a screen reader say something.
 * @param {string} text
 */
export function announce(text) {
  byId("announcer").textContent = text;
}

/**
 * Gives `target` the children of `source`, but keeps the nodes that are already right, so that a selection, the focus
 * or a click in progress outlives the next token.
 * @param {Node} target
 * @param {Node} source Taken apart.
 */
export function patch(target, source) {
  let old = target.firstChild;
  for (const fresh of [...source.childNodes]) {
    const next = old?.nextSibling;
    if (!old) {
      target.appendChild(fresh);
    } else if (old instanceof Text && fresh instanceof Text && fresh.data.startsWith(old.data)) {
      if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
    } else if (!old.cloneNode().isEqualNode(fresh.cloneNode())) {
      old.replaceWith(fresh);
    } else if (!(old instanceof HTMLButtonElement) && !old.isEqualNode(fresh)) {
      patch(old, fresh);
    }
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

/**
 * Makes a text area grow with its text and submit its form on Enter. Shift+Enter breaks the line, and so does Enter on
 * a touch screen, whose keyboard has no other way to.
 * @param {HTMLTextAreaElement} field
 * @returns {() => void} Fits the height again, for when code has changed the text.
 */
export function messageField(field) {
  const fit = () => {
    field.style.height = "auto";
    field.style.height = `${field.scrollHeight}px`;
  };
  field.addEventListener("input", fit);
  field.addEventListener("keydown", (event) => {
    // Safari ends a composition before the keydown that confirms it, and only key code 229 tells.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
  return fit;
}
