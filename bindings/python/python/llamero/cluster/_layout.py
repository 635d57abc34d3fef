"""The processes of a service: how many there are, what each reserves, and the flags that it runs with."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import _native

# Ray counts resources in ten thousandths.
UNIT = 10_000


@dataclass(frozen=True)
class Layout:
    replicas: int
    stages: int
    gpus: float | None

    @property
    def processes(self) -> int:
        return self.replicas * self.stages

    def reservation(self, nodes: Sequence[tuple[float, float]], threads: int | None) -> tuple[float, float]:
        """The CPUs and GPUs of each process, on `nodes` that have these. What was not asked for is shared equally."""
        gpus = self.gpus
        if gpus is None:
            gpus = self._share([(node_gpus, math.inf) for node_cpus, node_gpus in nodes if node_cpus])
        places = [(node_cpus, _fitting(node_gpus, gpus) if gpus else math.inf) for node_cpus, node_gpus in nodes]
        return threads or self._share(places) or 1, gpus

    def _share(self, nodes: Sequence[tuple[float, float]]) -> float:
        """The most that each process can have, of nodes with an amount and a limit on processes. It may be nothing."""
        nodes = [(amount, limit) for amount, limit in nodes if amount and limit]
        wholes = range(int(max((amount for amount, _ in nodes), default=0)), 0, -1)
        for each in (*wholes, *(UNIT // parts / UNIT for parts in range(2, self.processes + 1))):
            places = [min(_fitting(amount, each), limit) for amount, limit in nodes]
            # Stages are for the memory of several nodes, so a small node must not be left out.
            if sum(places) >= self.processes and sum(map(bool, places)) >= min(self.stages, len(nodes)):
                return each
        return 0


def _fitting(amount: float, each: float) -> int:
    return round(amount * UNIT) // max(1, round(each * UNIT))


@dataclass(frozen=True)
class Flags:
    """The flags of `llamero serve`, with the variables that stand in for flags and the folder of relative paths."""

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
