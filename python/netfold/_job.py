"""Wraps one NfJob: converts Python arguments, results and exceptions."""

from __future__ import annotations

import ctypes
import json
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from threading import Event, Thread
from typing import Any

from ._library import ERROR_CLASSES, OPTIONS, Allocate, Bytes, Model, Progress, Trace, library
from .errors import MismatchError, OutOfMemoryError, UsageError


def to_c_string(value: object) -> bytes:
    encoded = os.fsencode(value if isinstance(value, (bytes, os.PathLike)) else str(value))
    if b"\0" in encoded:
        raise UsageError(f"{value!r} must not contain a NUL byte")
    return encoded


def _get_address(content: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p).value or 0


def to_path_or_bytes(model: Any) -> str | bytes:
    if isinstance(model, (str, os.PathLike)):
        return os.fsdecode(model)
    if isinstance(model, (bytes, bytearray, memoryview)):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))


def _format_shape(shape: Any) -> str:
    if not _is_collection(shape):
        return str(shape)
    return ",".join("?" if dim is None else str(dim) for dim in shape)


# The options whose value is a comma-separated list of names from a model.
_NAME_LISTS = ("inputs", "outputs", "channels-last", "channels-first", "dim")


def _escape_commas(name: object) -> str:
    return os.fsdecode(to_c_string(name)).replace(",", "\\,")


def _format_option_values(option: str, value: Any) -> Iterator[object]:
    """Yields the command-line values that are equivalent to `value` for `option`."""
    takes_shapes = option == "input-shape"
    if option in _NAME_LISTS and isinstance(value, Mapping):
        yield from (_escape_commas(f"{key}={item}") for key, item in value.items())
    elif option in _NAME_LISTS and _is_collection(value):
        yield from map(_escape_commas, value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield f"{key}:{_format_shape(item)}" if takes_shapes else f"{key}={item}"
    elif takes_shapes and _is_collection(value):
        items = list(value)
        are_named = items and all(":" in str(item) for item in items)
        yield from items if are_named else [_format_shape(items)]
    else:
        yield from value if _is_collection(value) else [value]


class Job:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.handle = library.nf_job_new()
        if not self.handle:
            raise OutOfMemoryError("out of memory")
        # A call that is still running at interpreter exit uses its job.
        weakref.finalize(self, library.nf_job_free, self.handle).atexit = False
        self._borrowed: list[object] = []
        self._exceptions: list[BaseException] = []
        # The library prints nothing, and the JSON summary is always required.
        for name, value in {**options, "json": True, "quiet": False}.items():
            self._set_option(name.replace("_", "-"), value)

    def _set_option(self, option: str, value: Any) -> None:
        if (value is None or value is False) and (option in OPTIONS or option == "progress"):
            return
        if option == "progress":
            self._register_callback(
                library.nf_on_progress,
                Progress,
                lambda stage, done, total: value(stage.decode(), done, total) is not False,
            )
        elif option == "trace":
            print_line = value if callable(value) else lambda line: print(line, file=sys.stderr)
            self._register_callback(
                library.nf_on_trace, Trace, lambda line: print_line(line.decode())
            )
            self.check_status(library.nf_set(self.handle, b"trace", None))
        elif value is True or option not in OPTIONS:
            self.check_status(library.nf_set(self.handle, to_c_string(option), None))
        else:
            for item in _format_option_values(option, value):
                self.check_status(
                    library.nf_set(self.handle, to_c_string(option), to_c_string(item))
                )

    def _register_callback(
        self, register: Any, prototype: Any, callback: Callable[..., Any]
    ) -> None:
        """Registers `callback`. Its exceptions cannot cross C, so they cancel the call first."""
        handle, exceptions = self.handle, self._exceptions

        def call_guarded(_: object, *arguments: Any) -> Any:
            try:
                return not exceptions and callback(*arguments)
            except BaseException as error:
                exceptions.append(error)
                library.nf_cancel(handle)
                return False

        self._borrowed.append(prototype(call_guarded))
        register(handle, self._borrowed[-1], None)

    def wrap_model(self, model: Any) -> Any:
        source = to_path_or_bytes(model)
        if isinstance(source, str):
            return Model(to_c_string(source))
        self._borrowed.append(source)
        return Model(None, Bytes(_get_address(source), len(source)))

    def capture_result(self) -> list[bytes]:
        """Returns a list that, after the call, holds the bytes object that the library filled."""
        buffers: list[bytes] = []

        def allocate_buffer(size: int) -> int:
            buffers.append(bytes(size))
            return _get_address(buffers[-1])

        self._register_callback(library.nf_on_allocate, Allocate, allocate_buffer)
        return buffers

    def get_output(self) -> Any:
        return json.loads(library.nf_output(self.handle) or "{}")

    def check_status(self, status: int) -> None:
        if self._exceptions:
            raise self._exceptions.pop()
        if status:
            error = ERROR_CLASSES[status - 1](library.nf_error(self.handle).decode())
            if isinstance(error, MismatchError):
                error.figures = self.get_output().get("verification", {})
            raise error

    def call(self, function: Any, *arguments: Any) -> None:
        """Calls `function` in a worker thread, because Python cannot handle Ctrl-C inside C
        code."""
        statuses: list[int] = []
        finished = Event()

        def run_function() -> None:
            try:
                statuses.append(function(self.handle, *arguments))
            finally:
                finished.set()

        worker = Thread(target=run_function, name="netfold")
        try:
            worker.start()
            finished.wait()
        except BaseException:
            library.nf_cancel(self.handle)
            if worker.ident:
                finished.wait()
            raise
        self.check_status(statuses[0])
