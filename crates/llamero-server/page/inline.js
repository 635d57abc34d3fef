// The Markdown within a block: emphasis, code spans and links. One pass, in time linear in the text.

import { element } from "./dom.js";

/** How many marks may wait for their partner. It bounds each search for one, and the depth of the result. */
const MAX_OPEN = 16;

const MARK = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|<(?:https?:\/\/|mailto:)[^\s<>]+>|\bhttps?:\/\/[^\s<>[\]`]+/g;
// One level of brackets only, so that a scan which fails stops at the next "](" but one.
const DESTINATION = /\( ?((?:[^\s()]|\([^\s()]*\)){1,4096})(?: +"[^"\n]*")? ?\)/y;
const PUNCTUATION = /[\p{P}\p{S}]/u;
// These scripts put no spaces between words, so a letter beside a mark does not mean the middle of a word.
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/u;

/**
 * Appends a block's text to an element.
 * @param {HTMLElement} parent
 * @param {string} text
 * @returns {HTMLElement} `parent`
 */
export function appendInline(parent, text) {
  return fill(parent, new InlineParser(text).parse());
}

class InlineParser {
  /** @type {(Node | string)[]} The output so far. A mark is here as plain text until its partner comes. */
  #parts = [];
  /** @type {{mark: string, part: number}[]} The marks that wait, and where each is in the output. */
  #open = [];
  /** @type {Map<number, number[]>} For each length, where the runs of that many backticks start, last first. */
  #backticks = new Map();
  #text;
  #position = 0;

  /** @param {string} text */
  constructor(text) {
    this.#text = text;
    for (const run of [...text.matchAll(/`+/g)].reverse()) {
      if (!this.#backticks.has(run[0].length)) this.#backticks.set(run[0].length, []);
      this.#backticks.get(run[0].length).push(run.index);
    }
  }

  /** @returns {(Node | string)[]} */
  parse() {
    for (;;) {
      MARK.lastIndex = this.#position;
      const match = MARK.exec(this.#text);
      this.#parts.push(this.#text.slice(this.#position, match?.index));
      if (!match) return this.#parts;
      const [mark] = match;
      this.#position = match.index + mark.length;
      if (mark[0] === "\\") this.#parts.push(mark[1]);
      else if (mark[0] === "`") this.#code(mark);
      else if (mark[0] === "<") this.#parts.push(link(mark.slice(1, -1), [mark.slice(1, -1)]) ?? mark);
      else if (mark[0] === "h") this.#bareAddress(mark);
      else if (mark === "]") this.#closeBracket();
      else if (mark.endsWith("[")) this.#wait("[", mark);
      else this.#emphasis(mark);
    }
  }

  /**
   * @param {string} mark What a partner will look for.
   * @param {string} text What shows if none comes.
   */
  #wait(mark, text) {
    if (this.#open.length === MAX_OPEN) this.#open.shift();
    this.#open.push({ mark, part: this.#parts.length });
    this.#parts.push(text);
  }

  /** @param {string} run */
  #code(run) {
    const starts = this.#backticks.get(run.length) ?? [];
    while (starts.at(-1) < this.#position) starts.pop();
    if (starts.length === 0) {
      this.#parts.push(run);
      return;
    }
    const code = this.#text.slice(this.#position, starts.at(-1)).replaceAll("\n", " ");
    const padded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    this.#parts.push(element("code", {}, padded ? code.slice(1, -1) : code));
    this.#position = starts.at(-1) + run.length;
  }

  /** @param {string} text An address, and perhaps the punctuation of the sentence around it. */
  #bareAddress(text) {
    const trailing = text.includes("(") ? ".,;:!?'\"*_~" : ".,;:!?'\"*_~)";
    let end = text.length;
    while (trailing.includes(text[end - 1])) end--;
    const address = text.slice(0, end);
    this.#parts.push(link(address, [address]) ?? address);
    this.#position -= text.length - end;
  }

  /** Ends a link. An image becomes a link too, so that nothing is fetched. */
  #closeBracket() {
    const index = this.#open.findLastIndex(({ mark }) => mark === "[");
    DESTINATION.lastIndex = this.#position;
    const address = index < 0 ? undefined : DESTINATION.exec(this.#text)?.[1];
    if (!address) {
      if (index >= 0) this.#open.splice(index, 1);
      this.#parts.push("]");
      return;
    }
    this.#position = DESTINATION.lastIndex;
    const [{ part }] = this.#open.splice(index);
    const inside = this.#parts.splice(part).slice(1);
    const label = inside.some(Boolean) ? inside : [address];
    this.#parts.push(link(address, label) ?? fill(element("span"), label));
  }

  /** @param {string} run Asterisks, underscores or tildes. */
  #emphasis(run) {
    const mark = run[0];
    if (mark === "~" ? run.length !== 2 : run.length > 3) {
      this.#parts.push(run);
      return;
    }
    const before = this.#text[this.#position - run.length - 1] ?? " ";
    const after = this.#text[this.#position] ?? " ";
    const opens = canBound(mark, after, before);
    const closes = canBound(mark, before, after);
    let left = run.length;
    while (closes && left > 0) {
      // Within a word, "*" and "**" do not pair up: *a**b**c* is bold inside italics.
      const index = this.#open.findLastIndex(
        (open) => open.mark === mark && !(opens && this.#parts[open.part].length + left === 3),
      );
      if (index < 0) break;
      const { part } = this.#open[index];
      const used = Math.min(2, left, this.#parts[part].length);
      const tag = mark === "~" ? "del" : used === 2 ? "strong" : "em";
      const node = fill(element(tag), this.#parts.splice(part + 1));
      this.#parts[part] = this.#parts[part].slice(used);
      this.#open.length = this.#parts[part] ? index + 1 : index;
      this.#parts.push(node);
      left -= used;
    }
    if (opens && left > 0) this.#wait(mark, mark.repeat(left));
    else this.#parts.push(mark.repeat(left));
  }
}

/**
 * Whether a mark between two characters can be an edge of emphasis.
 * @param {string} mark
 * @param {string} inner The character on the side that would be emphasized.
 * @param {string} outer The character on the other side.
 * @returns {boolean}
 */
function canBound(mark, inner, outer) {
  if (!inner.trim()) return false;
  if (!outer.trim() || PUNCTUATION.test(outer)) return true;
  return mark !== "_" && (!PUNCTUATION.test(inner) || UNSPACED.test(outer));
}

/**
 * @param {string} address
 * @param {(Node | string)[]} label
 * @returns {HTMLElement | null} Null unless the address is absolute and its scheme is harmless.
 */
function link(address, label) {
  if (!/^(?:https?:\/\/|mailto:)/i.test(address) || !URL.canParse(address)) return null;
  const { href } = new URL(address);
  const node = fill(element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }), label);
  for (const nested of node.querySelectorAll("a")) nested.replaceWith(nested.textContent);
  return node;
}

/**
 * Appends parts, with neighbouring strings as one text node.
 * @param {HTMLElement} parent
 * @param {(Node | string)[]} parts
 * @returns {HTMLElement} `parent`
 */
function fill(parent, parts) {
  let text = "";
  for (const part of parts) {
    if (typeof part === "string") {
      text += part;
    } else {
      if (text) parent.append(text);
      parent.append(part);
      text = "";
    }
  }
  if (text) parent.append(text);
  return parent;
}
