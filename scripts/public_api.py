"""Hold the public Rust API to its snapshot, as rustdoc sees it.

    cargo doc --no-deps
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
SECTION = re.compile(r'<h2 id="([a-z-]+)"')
# The other automatic traits come and go with the compiler.
THREAD_TRAITS = re.compile(r"impl(<.*?>)? (Send|Sync|Unpin) for ")
INNER_ITEM = re.compile(r'href="[./]*llamero_\w+/[^"]*" title="\w+ ([\w:]+)"')


def plain(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup, flags=re.DOTALL)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())
    return re.sub(r",? \)", ")", text.replace("( ", "(")).rstrip(",")


def declaration(markup: str, is_trait: bool) -> Iterator[str]:
    """Each field or variant is a line, so that adding one takes no line away. A trait's methods follow as headers."""
    head, *members = re.split(r"\n(?= {4}\S(?<![})]))|\n(?=\}</code>)", markup)
    yield plain(head).removesuffix(" {")
    for member in [] if is_trait else map(plain, members):
        if member not in ("", "}", "/* private fields */"):
            yield member


def signatures(page: str, is_trait: bool) -> Iterator[str]:
    yield from (line for markup in DECLARATION.findall(page) for line in declaration(markup, is_trait))
    _, *parts = SECTION.split(page)
    for section, body in zip(parts[::2], parts[1::2], strict=True):
        headers = [plain(header) for header in HEADER.findall(body)]
        if section == "implementations":
            yield from (header for header in headers if header.startswith("pub "))
        elif section.startswith(("required-", "provided-")):
            yield from (f"{section.partition('-')[0]} {header}" for header in headers)
        elif section in ("trait-implementations", "foreign-impls"):
            yield from (header for header in headers if header.startswith("impl") and "Structural" not in header)
        elif section == "synthetic-implementations":
            yield from filter(THREAD_TRAITS.match, headers)


def main() -> None:
    root = Path(sys.argv[1])
    index = (root / "llamero/all.html").read_text()
    pages = {
        name: (root / "llamero" / link).read_text().partition('<h2 id="blanket-implementations"')[0]
        for link, name in re.findall(r'<li><a href="([\w/.]+\.html)">([\w:]+)</a>', index)
    }
    lines = {
        f"{name}: {signature}\n"
        for name, page in pages.items()
        for signature in signatures(page, 'class="rustdoc trait"' in page)
    }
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
