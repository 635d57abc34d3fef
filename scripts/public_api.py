"""Hold the public Rust API to its snapshot, as rustdoc sees it.

    cargo doc --workspace --no-deps && rm -r target/doc/llamero && cargo doc --workspace --no-deps
    python scripts/public_api.py target/doc

Rustdoc's pages are read because they alone follow re-exports into the inner crates on stable Rust. A signature that
names a type of those crates which `llamero` does not export is an error too. With LLAMERO_UPDATE_SNAPSHOTS set, the
snapshot is rewritten.
"""

import difflib
import html
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SNAPSHOT = Path(__file__).resolve().parents[1] / "crates/llamero/tests/snapshots/rust.txt"
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)
SECTION = re.compile(r'<h2 id="([^"]+)"')
# Implementations for the inner crates' own types are listed too, and promise nothing.
INNER_IMPLEMENTATION = re.compile(r'<h3 [^>]*>impl (?:(?!</h3>).)* for <a [^>]*href="[./]*llamero_.*?</h3>')
# What these offer is their own crate's promise.
FOREIGN = {"tensor::bf16", "tensor::f16"}
# The other automatic traits come and go with the compiler.
THREAD_TRAITS = re.compile(r"impl(<.*?>)? (Send|Sync|Unpin) for ")
INNER_ITEM = re.compile(r'href="[./]*llamero_\w+/[^"]*" title="\w+ ([\w:]+)"')


def text_of(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup, flags=re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div").replace("</div>", " ")))


def one_line(text: str) -> str:
    return re.sub(r",? \)", ")", " ".join(text.split()).replace("( ", "(")).rstrip(",")


def declaration(markup: str, kind: str) -> list[str]:
    """Each field or variant is a line, so that adding one takes no line away. A trait's methods follow as headers."""
    head, _, body = text_of(markup).partition("{\n")
    members = re.findall(r"^ {4,5}\S.*(?:\n {8}.*)*(?:\n {4}[})])?", body, re.MULTILINE) if kind != "trait" else []
    return [line for line in map(one_line, [head, *members]) if line != "/* private fields */"]


def signatures(page: str) -> Iterator[str]:
    kind = re.findall(r'class="rustdoc (\w+)', page)[0]
    yield from declaration(DECLARATION.findall(page)[0], kind)
    _, *parts = SECTION.split(page)
    for section, body in zip(parts[::2], parts[1::2], strict=True):
        headers = [one_line(text_of(header)) for header in HEADER.findall(body)]
        if section == "implementations":
            yield from (header for header in headers if header.startswith("pub "))
        elif section.startswith(("required-", "provided-")):
            yield from (f"{section.partition('-')[0]} {header}" for header in headers)
        elif section in ("trait-implementations", "foreign-impls"):
            yield from (header for header in headers if header.startswith("impl") and "Structural" not in header)
        elif section == "synthetic-implementations":
            yield from filter(THREAD_TRAITS.match, headers)


def own_part(page: str) -> str:
    return INNER_IMPLEMENTATION.sub("", page.partition('<h2 id="blanket-implementations"')[0])


def main() -> None:
    root = Path(sys.argv[1])
    index = (root / "llamero/all.html").read_text()
    pages = {
        name: own_part((root / "llamero" / link).read_text())
        for link, name in re.findall(r'<li><a href="([\w/.]+\.html)">([\w:]+)</a>', index)
    }
    lines = {f"{name}: re-exported\n" for name in pages.keys() & FOREIGN}
    lines |= {f"{name}: {signature}\n" for name in pages.keys() - FOREIGN for signature in signatures(pages[name])}
    signed = (markup for page in pages.values() for markup in DECLARATION.findall(page) + HEADER.findall(page))
    if leaked := {item for markup in signed for item in INNER_ITEM.findall(markup)}:
        sys.exit(f"The public API names items that it does not export: {', '.join(sorted(leaked))}")
    if os.environ.get("LLAMERO_UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text("".join(sorted(lines)))
    if changes := "".join(difflib.unified_diff(SNAPSHOT.read_text().splitlines(True), sorted(lines), n=0)):
        sys.exit(f"{changes}A line that is gone breaks users. Record additions with LLAMERO_UPDATE_SNAPSHOTS=1.")
    print(f"{len(lines)} signatures of {len(pages)} items are as recorded")


if __name__ == "__main__":
    main()
