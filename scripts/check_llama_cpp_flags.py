"""Checks llamero against every flag and variable in the help of llama.cpp's tools.

    python scripts/check_llama_cpp_flags.py target/debug/llamero LLAMA_CPP/bin

llamero must take each flag as the one that it is in llama.cpp, with a value or without as there, or else name it as
llama.cpp's. It must show each variable in its own help, beside the same flag, or else name it when it is set.
Every probe ends while the arguments are parsed, so no model is needed and nothing is served or downloaded.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Each tool, our command for it, and a number that its help must yield more flags than.
TOOLS = [
    ("llama-cli", "run", 150),
    ("llama-completion", "run", 100),
    ("llama-server", "serve", 200),
    ("llama-embedding", "embed", 100),
    ("llama-perplexity", "perplexity", 100),
    ("llama-bench", "bench", 30),
    ("llama-quantize", "quantize", 10),
    ("llama-tokenize", "tokenize", 8),
]
# No command has this flag, so a parse that gets this far fails on it.
END = "--end-of-probe"
SPELLING = r"--?[A-Za-z][\w.-]*"
ENTRY = re.compile(rf"^ {{0,4}}({SPELLING}(?:(?: [A-Z_]+)?,? +{SPELLING})*)( \S+)?", re.MULTILINE)
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}


@dataclass(frozen=True)
class Flag:
    spellings: tuple[str, ...]
    value: str
    variable: str | None


def output(command: list[str | Path], variables: dict[str, str]) -> str:
    done = subprocess.run(
        command, env=ENVIRONMENT | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    return done.stdout + done.stderr


def flags_of(tool: Path) -> list[Flag]:
    text = output([tool, "--help"], {})
    entries = list(ENTRY.finditer(text))
    flags = []
    for entry, end in zip(entries, [entry.start() for entry in entries[1:]] + [len(text)], strict=True):
        variable = re.search(r"\(env: (\w+)\)", text[entry.start() : end])
        spellings = tuple(word for word in re.split("[, ]+", entry[1]) if word not in ("-h", "--help"))
        spellings = tuple(word for word in spellings if word.startswith("-"))
        flags.append(Flag(spellings, (entry[2] or "").strip(), variable[1] if variable else None))
    return flags


@dataclass(frozen=True)
class Prober:
    binary: Path
    command: str
    help: str

    def say(self, *arguments: str, **variables: str) -> str:
        return output([self.binary, self.command, *arguments], variables).split("\nUsage:")[0].strip()

    def reading(self, spelling: str, value: str) -> str | None:
        """Our flag's long name, or what is said of one that we lack. None if it is unknown, or misread."""
        # llamero lets the value of such a flag be left out.
        optional = value.startswith("[on|off") or spelling in ("-fa", "--flash-attn")
        if value:
            whole = self.say(spelling, "1", END)
            wrong = whole if optional and END in self.say(spelling, END) else self.say(spelling)
        else:
            whole, wrong = self.say(spelling, END), self.say(f"{spelling}=1")
        if re.search(rf"unexpected argument '(?!{END})", whole + wrong) or re.search("takes (a|no) value", whole):
            return None
        if own := re.search(r"(?:a value is required|unexpected value '1') for '(--[\w-]+)", wrong):
            return own[1]
        if f"llama.cpp's {spelling} " in wrong or (wrong == whole and optional):
            return (whole + wrong).replace(f"llama.cpp's {spelling} ", "")
        return None

    def faults(self, flag: Flag) -> Iterator[str]:
        # Without a number, -ngld means -ngl 0 here, so it cannot be probed in this way.
        readings = {spelling: self.reading(spelling, flag.value) for spelling in flag.spellings if spelling != "-ngld"}
        for spelling, reading in readings.items():
            # A short spelling stands before its long one.
            rest = flag.spellings[flag.spellings.index(spelling) :]
            long = next((later for later in rest if later.startswith("--")), spelling)
            if reading is None:
                yield f"{spelling} is unknown, or differs in whether it takes a value"
            elif reading != readings[long]:
                yield f"{spelling} is not read as {long} is"
        # The hub's client reads HF_TOKEN.
        if flag.variable and flag.variable != "HF_TOKEN":
            own = [reading for reading in readings.values() if reading and reading.startswith("--")]
            if not self.is_shown(flag.variable, own) and not self.is_said(flag.variable):
                yield f"{flag.variable} is dropped without a word"

    def is_shown(self, variable: str, longs: list[str]) -> bool:
        entries = re.split(r"\n(?= {2,6}-)", self.help)[1:]
        theirs = (entry for entry in entries if re.findall(r"--[\w-]+", entry)[0] in longs)
        return any(re.search(rf"\b{variable}\b", entry) for entry in theirs)

    def is_said(self, variable: str) -> bool:
        return any(variable in self.say(END, **{variable: value}) for value in ("1", "0", "7"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llamero", type=Path, help="the llamero binary")
    parser.add_argument("tools", type=Path, help="the folder of llama.cpp's programs")
    args = parser.parse_args()

    failed = False
    for tool, command, fewest in TOOLS:
        flags = flags_of(args.tools / tool)
        prober = Prober(args.llamero, command, output([args.llamero, command, "--help"], {}))
        faults = [fault for flag in flags for fault in prober.faults(flag)]
        if len(flags) <= fewest:
            faults.append(f"only {len(flags)} flags were found in its help")
        spellings, variables = sum(len(flag.spellings) for flag in flags), sum(bool(flag.variable) for flag in flags)
        print(f"{tool} as llamero {command}: {spellings} spellings, {variables} variables, {len(faults)} faults")
        for fault in faults:
            print(f"  {fault}")
        failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
