// Markdown's blocks, built as DOM nodes. HTML in the text is shown as text.
//
// Indentation is read loosely, as models write it: two spaces nest under any list item, and only a fence makes code.

import { copyButton, element } from "./dom.js";
import { appendInline } from "./inline.js";

/** Quotes and lists nest this deep at most. A line is read once for each level, so this keeps the time linear. */
const MAX_DEPTH = 12;
/** A browser lays out columns times rows, however few of the cells are written. */
const MAX_COLUMNS = 64;

const FENCE = /^[ \t]*(?:(`{3,})([^`]*)|(~{3,})(.*))$/s;
const HEADING = /^[ \t]*(#{1,6})[ \t]/;
const QUOTE = /^[ \t]*> ?/;
const ITEM = /^[ \t]*(?:[-*+]|(\d{1,9})[.)])(?:[ \t]+|$)/;

/** @typedef {{node: HTMLElement, end: number}} Block A block, and the index of the line after it. */

/**
 * @param {string} text
 * @returns {DocumentFragment}
 */
export function renderMarkdown(text) {
  return appendBlocks(document.createDocumentFragment(), text.split(/\r\n?|\n/), 0);
}

/**
 * @template {ParentNode} T
 * @param {T} parent
 * @param {string[]} lines
 * @param {number} depth
 * @returns {T} `parent`
 */
function appendBlocks(parent, lines, depth) {
  for (let at = skipBlank(lines, 0); at < lines.length; ) {
    const { node, end } = (readerAt(lines, at, depth) ?? readParagraph)(lines, at, depth);
    parent.append(node);
    at = skipBlank(lines, end);
  }
  return parent;
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @param {number} depth
 * @returns {((lines: string[], at: number, depth: number) => Block) | null} The reader of the block that starts at
 *   this line, or null for plain text.
 */
function readerAt(lines, at, depth) {
  const line = lines[at];
  if (FENCE.test(line)) return readCode;
  if (HEADING.test(line)) return readHeading;
  if (isRule(line)) return () => ({ node: element("hr"), end: at + 1 });
  if (depth < MAX_DEPTH && QUOTE.test(line)) return readQuote;
  if (depth < MAX_DEPTH && ITEM.test(line)) return readList;
  return startsTable(line, lines[at + 1] ?? "") ? readTable : null;
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @param {number} depth
 * @returns {boolean} Whether this line goes on with the text above it.
 */
function continues(lines, at, depth) {
  return Boolean(lines[at]?.trim()) && !readerAt(lines, at, depth);
}

/** @type {(lines: string[], at: number, depth: number) => Block} */
function readParagraph(lines, at, depth) {
  let end = at + 1;
  while (continues(lines, end, depth)) end++;
  const text = lines.slice(at, end).map((line) => line.trim()).join("\n");
  return { node: appendInline(element("p"), text), end };
}

/** @type {(lines: string[], at: number) => Block} */
function readHeading(lines, at) {
  const [prefix, hashes] = HEADING.exec(lines[at]);
  const text = lines[at].slice(prefix.length).trim().replace(/ #{1,6}$/, "");
  return { node: appendInline(element(`h${hashes.length}`), text), end: at + 1 };
}

/**
 * Reads fenced code. Without a closing fence, as while it streams, it runs to the end.
 * @type {(lines: string[], at: number) => Block}
 */
function readCode(lines, at) {
  const [fence, info] = FENCE.exec(lines[at]).slice(1).filter((group) => group !== undefined);
  const closes = (line) => line.startsWith(fence) && !line.replaceAll(fence[0], "");
  let end = at + 1;
  while (end < lines.length && !closes(lines[end].trim())) end++;
  const indent = indentOf(lines[at]);
  const code = element("code", {}, lines.slice(at + 1, end).map((line) => dedent(line, indent)).join("\n"));
  const language = element("span", {}, info.trim().split(/\s/, 1)[0]);
  const bar = element("div", { className: "code-bar" }, language, copyButton("Copy code", () => code.textContent));
  return { node: element("div", { className: "code" }, bar, element("pre", {}, code)), end: end + 1 };
}

/** @type {(lines: string[], at: number, depth: number) => Block} */
function readQuote(lines, at, depth) {
  let end = at + 1;
  while (end < lines.length && QUOTE.test(lines[end])) end++;
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return { node: appendBlocks(element("blockquote"), inner, depth + 1), end };
}

/** @type {(lines: string[], at: number, depth: number) => Block} */
function readList(lines, at, depth) {
  const number = ITEM.exec(lines[at])[1];
  const node = element(number ? "ol" : "ul");
  if (number && Number(number) !== 1) node.start = Number(number);
  const belongs = (line) => ITEM.test(line) && !isRule(line) && !ITEM.exec(line)[1] === !number;
  let end = at;
  while (end < lines.length && belongs(lines[end])) {
    const item = readItem(lines, end, depth);
    node.append(item.node);
    end = skipBlank(lines, item.end);
  }
  return { node, end };
}

/** @type {(lines: string[], at: number, depth: number) => Block} */
function readItem(lines, at, depth) {
  const [marker] = ITEM.exec(lines[at]);
  const least = indentOf(marker) + 2;
  let margin = indentOf(marker) + marker.trimStart().length;
  const inner = [lines[at].slice(marker.length)];
  let end = at + 1;
  for (; end < lines.length; end++) {
    const line = lines[end];
    if (line.trim()) {
      const indent = indentOf(line);
      if (indent >= least) margin = Math.min(margin, indent);
      else if (!lines[end - 1].trim() || !continues(lines, end, depth)) break;
    }
    inner.push(dedent(line, margin));
  }
  return { node: appendBlocks(element("li"), inner, depth + 1), end };
}

/**
 * @param {string} header
 * @param {string} below
 * @returns {boolean}
 */
function startsTable(header, below) {
  if (!header.includes("|") || !below.includes("|")) return false;
  const rulers = cells(below);
  const fits = rulers.length <= MAX_COLUMNS && rulers.length === cells(header).length;
  return fits && rulers.every((ruler) => /^:?-+:?$/.test(ruler));
}

/** @type {(lines: string[], at: number, depth: number) => Block} */
function readTable(lines, at, depth) {
  const alignments = cells(lines[at + 1]).map((ruler) => {
    if (!ruler.endsWith(":")) return {};
    return { className: ruler.startsWith(":") ? "center" : "right" };
  });
  const row = (line, tag) => {
    const texts = cells(line).slice(0, alignments.length);
    return element("tr", {}, ...texts.map((text, column) => appendInline(element(tag, alignments[column]), text)));
  };
  const body = element("tbody");
  let end = at + 2;
  while (continues(lines, end, depth) && lines[end].includes("|")) body.append(row(lines[end++], "td"));
  const table = element("table", {}, element("thead", {}, row(lines[at], "th")), body);
  return { node: element("div", { className: "table" }, table), end };
}

/**
 * @param {string} row
 * @returns {string[]}
 */
function cells(row) {
  const inner = row.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * @param {string} line
 * @returns {boolean}
 */
function isRule(line) {
  return /^[ \t]*[-*_]/.test(line) && /^(?:-{3,}|\*{3,}|_{3,})$/.test(line.replace(/[ \t]+/g, ""));
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @returns {number} The index of the first line from `at` on that is not blank.
 */
function skipBlank(lines, at) {
  while (at < lines.length && !lines[at].trim()) at++;
  return at;
}

/**
 * @param {string} line
 * @returns {number} Columns of indentation, a tab being four.
 */
function indentOf(line) {
  return /^[ \t]*/.exec(line)[0].replaceAll("\t", "    ").length;
}

/**
 * @param {string} line
 * @param {number} columns
 * @returns {string} The line with up to that much of its indentation removed.
 */
function dedent(line, columns) {
  let at = 0;
  for (; columns > 0 && (line[at] === " " || line[at] === "\t"); at++) columns -= line[at] === " " ? 1 : 4;
  return line.slice(at);
}
