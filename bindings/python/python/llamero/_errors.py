"""One exception for each kind of failure."""


class Error(Exception):
    """Any failure of the library. Its message names the cause."""


class InvalidInputError(Error, ValueError):
    """An option, a prompt, a token or a shape is not valid."""


class InvalidModelError(Error):
    """A model's file is damaged, incomplete or not a model."""


class InvalidStateError(Error):
    """A saved state is damaged, or is from another model, other cache types or a later release."""


class UnsupportedError(Error):
    """The model or the device lacks what was asked for."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class NotFoundError(FileError, FileNotFoundError):
    """A file or a hub model does not exist."""


class NetworkError(Error, OSError):
    """The hub could not be reached, or what it sent was wrong."""


class ContextFullError(Error):
    """The tokens do not fit in the context."""


class OutOfMemoryError(Error, MemoryError):
    """Memory could not be allocated."""


class DeviceError(Error):
    """A device or its driver failed."""
