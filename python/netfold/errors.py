"""The exceptions of the package. Each message is the one that the command prints."""

from typing import Any


class Error(Exception):
    """The base class of netfold's exceptions."""


class InvalidModelError(Error):
    """The model violates its format's specification or cannot run."""


class UnsupportedError(Error):
    """The model is valid, but netfold or the target cannot express it."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class OutOfMemoryError(Error, MemoryError):
    """A memory allocation failed."""


class UsageError(Error, ValueError):
    """An option or argument is invalid."""


class MismatchError(Error):
    """Two models compute different outputs. `figures` holds the measured errors."""

    figures: dict[str, Any]


class CancelledError(Error):
    """The progress callback returned False."""


class InternalError(Error):
    """A bug in netfold or in a plug-in."""
