"""The devices of this machine."""

from dataclasses import dataclass
from typing import Literal

from . import _native


@dataclass(frozen=True, kw_only=True)
class Device:
    """Something that computes. `Model` and `tensor.Backend` take its name."""

    name: str
    description: str
    kind: Literal["discrete", "integrated", "virtual", "software", "cpu"]
    driver: str | None
    free_bytes: int | None


def devices() -> list[Device]:
    """GPUs first, and the CPU last. This loads the GPU drivers."""
    return [Device(**facts) for facts in _native.devices()]
