"""The processes of a service: how many there are, what each reserves, and the flags that it runs with."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import _native


@dataclass(frozen=True)
class Layout:
    replicas: int
    stages: int
    gpus: float | None

    @property
    def processes(self) -> int:
        return self.replicas * self.stages


def share(amounts: Sequence[float], processes: int) -> float:
    """The most that each process can reserve, of nodes with these amounts: a whole number, or else a part of one."""
    whole = [int(amount) for amount in amounts]
    if not any(whole):
        return 0
    for each in range(max(whole), 0, -1):
        if sum(amount // each for amount in whole) >= processes:
            return each
    # Ray counts in ten thousandths.
    return 10_000 // -(-processes // sum(whole)) / 10_000


@dataclass(frozen=True)
class Flags:
    """The flags of `llamero serve`, with all that their meaning depends on."""

    words: list[str] = field(repr=False)
    variables: dict[str, str] = field(repr=False)
    folder: str

    @classmethod
    def here(cls, words: list[str]) -> Flags:
        # Without these, a key that is given as a variable would leave the replicas on other nodes open.
        stand_ins = {name: value for name, value in os.environ.items() if name.startswith("LLAMA_")}
        return cls(words, stand_ins, os.getcwd())

    def adopt(self, cpus: float) -> _native.Deployment:
        """Parses them in an actor, which has reserved this many `cpus`."""
        os.environ.update(self.variables)
        if os.path.isdir(self.folder):
            os.chdir(self.folder)
        settings = _native.Deployment(self.words).settings()
        threads = settings["threads"] or max(1, min(int(cpus), settings["default_threads"]))
        return _native.Deployment([*self.words, "--threads", str(threads)])
