"""Reading GGUF files of any architecture. Shapes are in NumPy's order, which is the reverse of the file's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._options import Path

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["File", "TensorInfo"]


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """One tensor of a file. `dtype` is a name such as `f16` or `q4_0`."""

    dtype: str
    shape: tuple[int, ...]
    size_bytes: int


class File:
    """A GGUF file or any shard of one, or a Hugging Face folder under GGUF's names. Only its headers are read now."""

    def __init__(self, path: Path) -> None:
        self._weights = _native.Weights(path)
        self.metadata: dict[str, Any] = self._weights.metadata()
        self.tensors = {
            name: TensorInfo(dtype=dtype, shape=(*shape,), size_bytes=size)
            for name, dtype, shape, size in self._weights.tensors()
        }

    def read(self, name: str) -> NDArray[Any]:
        """A tensor's values. A type that NumPy lacks is decoded to `float32`."""
        return self._weights.read(name)

    def read_bytes(self, name: str) -> bytes:
        """A tensor as it is stored."""
        return self._weights.read_bytes(name)
