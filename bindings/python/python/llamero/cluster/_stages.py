"""The actors that hold a replica's earlier blocks, and the way of the engine's messages through them."""

from __future__ import annotations

import queue
import string
import threading
from collections import Counter
from typing import Any

import ray
from ray.util import get_current_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .. import Error, _native, devices
from ._layout import Flags


def free_memory(has_gpus: bool) -> tuple[str, int]:
    """The name of the memory that this process's weights would go to, which others may share, and its free bytes."""
    *gpus, cpu = devices()
    gpus = [gpu for gpu in gpus if has_gpus and gpu.kind != "software"]
    node = ray.get_runtime_context().get_node_id()
    if not gpus:
        return node, cpu.free_bytes or 1
    # A card can be listed once for each API.
    api = gpus[0].name.rstrip(string.digits)
    return f"{node} {ray.get_gpu_ids()}", sum(gpu.free_bytes or 1 for gpu in gpus if gpu.name.startswith(api))


class Stage:
    """An actor. Ray runs the calls of one caller in their order, which is all that the engine asks."""

    def __init__(self, flags: Flags, cpus: float) -> None:
        self._flags, self._cpus = flags, cpus

    def free_memory(self, has_gpus: bool) -> tuple[str, int]:
        return free_memory(has_gpus)

    def load(self, blocks: tuple[int, int]) -> None:
        self._stage = self._flags.adopt(self._cpus).stage(blocks)

    def run(self, message: bytes) -> bytes:
        return self._stage.run(message)

    def ping(self) -> None:
        pass


class Pipeline:
    """Starts an actor in each further bundle of the replica's placement group. They end when the replica does."""

    def __init__(self, deployment: _native.Deployment, flags: Flags, stages: int, cpus: float, gpus: float) -> None:
        group: Any = get_current_placement_group()

        def start(bundle: int) -> Any:
            place = PlacementGroupSchedulingStrategy(group, bundle)
            return (
                ray.remote(Stage).options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=place).remote(flags, cpus)
            )

        self._actors = [start(bundle) for bundle in range(1, stages)]
        pools = [*_results([actor.free_memory.remote(gpus > 0) for actor in self._actors]), free_memory(gpus > 0)]
        sharers = Counter(name for name, _ in pools)
        *earlier, self.last_blocks = deployment.cut([free // sharers[name] for name, free in pools])
        # The engine's greeting queues behind these, so every stage loads at once.
        self._probes = [actor.load.remote(blocks) for actor, blocks in zip(self._actors, earlier, strict=True)]
        self.relay = _native.Relay()
        self._under_way: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._send, daemon=True).start()
        threading.Thread(target=self._receive, args=(list(self._probes),), daemon=True).start()

    def check(self) -> None:
        """Raises if a stage has died. It never waits, since a long pass is no failure."""
        for number, probe in enumerate(self._probes):
            if ray.wait([probe], timeout=0)[0]:
                _results([probe])
                self._probes[number] = self._actors[number].ping.remote()

    def _send(self) -> None:
        try:
            message: Any
            while (message := self.relay.take()) is not None:
                # Each result goes straight to the next stage.
                for actor in self._actors:
                    message = actor.run.remote(message)
                self._under_way.put(message)
        except Exception as error:
            self.relay.fail(str(error))

    def _receive(self, loads: list[Any]) -> None:
        try:
            _results(loads)
            while True:
                self.relay.reply(_results([self._under_way.get()])[0])
        except Exception as error:
            self.relay.fail(str(error))


def _results(references: list[Any]) -> list[Any]:
    """Ray's own messages have tracebacks and addresses, which are not for clients."""
    try:
        return ray.get(references)
    except ray.exceptions.RayError as error:
        cause: BaseException = error
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        raise Error(str(cause) if isinstance(cause, Error) else "its process or its node is gone") from error
