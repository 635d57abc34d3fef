"""Run language models from GGUF files and Hugging Face folders, on the CPU and on GPUs.

model = llamero.Model("HuggingFaceTB/SmolLM2-135M-Instruct")
for piece in model.chat("What is the capital of France?"):
    print(piece, end="")
"""

from . import gguf, tensor
from ._devices import Device, devices
from ._errors import (
    ContextFullError,
    DeviceError,
    Error,
    FileError,
    InvalidInputError,
    InvalidModelError,
    InvalidStateError,
    NetworkError,
    NotFoundError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._model import Model, ModelInfo, ServiceStats, download
from ._native import VERSION as __version__
from ._native import State
from ._options import Message, ModelOptions, ReplyOptions, SessionOptions
from ._reply import Completion, Reply
from ._session import Session

__all__ = [
    "Completion",
    "ContextFullError",
    "Device",
    "DeviceError",
    "Error",
    "FileError",
    "InvalidInputError",
    "InvalidModelError",
    "InvalidStateError",
    "Message",
    "Model",
    "ModelInfo",
    "ModelOptions",
    "NetworkError",
    "NotFoundError",
    "OutOfMemoryError",
    "Reply",
    "ReplyOptions",
    "ServiceStats",
    "Session",
    "SessionOptions",
    "State",
    "UnsupportedError",
    "__version__",
    "devices",
    "download",
    "gguf",
    "tensor",
]
