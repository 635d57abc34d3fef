#!/usr/bin/env python3
"""Measure the table of speeds in docs/performance.md, and draw its chart.

    bench/run report [--bin PATH] [--rounds N] [--threads N] [--svg FILE] [MODEL:TEST,TEST...]...

The table goes to standard output, a row at a time. Models and tests are those of versus.py.
"""

import argparse
import importlib.metadata
import statistics
from html import escape
from pathlib import Path
from typing import Any

from make_models import model
from versus import compare

CASES = [
    *(f"shape1b-{mix}:pp512,tg64" for mix in ["q4_k_m", "q4_0", "q5_k_m", "q6_k", "iq4_xs", "q8_0", "f16"]),
    "shape7b-q4_0:pp128,tg16",
    "shape1b-q4_k_m:tg16x2,tg16x4,tg8x8",
    "smol135m-q8_0:pp512,tg64,pp256@4096,tg32@4096",
    "hybrid-q4_k_m:pp512,tg64",
    "experts-q4_k_m:pp512,tg64",
]


def chart(ratios: dict[str, float]) -> str:
    """A bar for each ratio, against a line where llama.cpp's would end."""
    left, width, pitch, top = 220, 400, 20, 30
    unit, bottom = width / max(1.0, *ratios.values()), top + pitch * len(ratios)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for row, (label, ratio) in enumerate(ratios.items()):
        y, end = top + pitch * row, left + unit * ratio
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * ratio:.0f}" height="{pitch - 5}" fill="#2a78b5"/>',
            f'<text x="{end + 6:.0f}" y="{y + 12}">{ratio:.2f}</text>',
        ]
    parts += [
        f'<path d="M{left + unit:.0f} {top - 6}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.0f}" y="{top - 12}" text-anchor="middle">llama.cpp</text>',
    ]
    size = f'width="{left + width + 50}" height="{bottom + 10}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def describe(rows: list[dict[str, Any]]) -> str:
    read, floats, integers = (
        statistics.median(row[f"limit_{name}"] for row in rows) / 1e9
        for name in ["read_bytes", "float_ops", "integer_ops"]
    )
    return (
        f"{rows[0]['cpu_info']}, {rows[0]['n_threads']} threads, {rows[0]['cpu_kernels']} kernels. "
        f"The peer is llama-cpp-python {importlib.metadata.version('llama-cpp-python')}.\n"
        f"The limits are {read:.1f} GB/s from memory, {floats:.0f} GOP/s in f32 and {integers:.0f} GOP/s in int8."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--svg", type=Path, metavar="FILE")
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.set_defaults(profile=True)
    args = parser.parse_args()

    print("| Model | Test | llamero | llama.cpp | Ratio | Share of the limit |\n|---|---|--:|--:|--:|--:|")
    ratios, rows = {}, []
    for name, _, tests in (case.rpartition(":") for case in args.cases):
        for test in tests.split(","):
            result = compare(args, model(name), test)
            share = statistics.median(row["share_of_limit"] for row in result.rows)
            figures = f"{result.ours:.1f} | {result.theirs:.1f} | {result.ratio:.2f} | {share:.0%}"
            print(f"| `{name}` | `{test}` | {figures} |", flush=True)
            ratios[f"{name} {test}"] = result.ratio
            rows += result.rows
            if args.svg:
                args.svg.write_text(chart(ratios))
    print(f"\n{describe(rows)}")


if __name__ == "__main__":
    main()
