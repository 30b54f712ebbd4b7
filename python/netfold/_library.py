"""The ctypes declarations of netfold.h."""

from __future__ import annotations

import ctypes as c
import os
import sys
from pathlib import Path
from typing import Any

from . import errors

PREFIX = Path(__file__).resolve().parent

# The exception class of each NfStatus after NF_OK.
ERROR_CLASSES = (
    errors.InvalidModelError,
    errors.UnsupportedError,
    errors.FileError,
    errors.OutOfMemoryError,
    errors.UsageError,
    errors.MismatchError,
    errors.CancelledError,
    errors.InternalError,
)


def _define_structure(name: str, /, **fields: Any) -> Any:
    return type(name, (c.Structure,), {"_fields_": list(fields.items())})


Option = _define_structure(
    "NfOption", name=c.c_char_p, argument=c.c_char_p, topic=c.c_char_p, help=c.c_char_p
)
Bytes = _define_structure("NfBytes", data=c.c_void_p, size=c.c_size_t)
Model = _define_structure("NfModel", path=c.c_char_p, bytes=Bytes)
Tensor = _define_structure(
    "NfTensor",
    name=c.c_char_p,
    type=c.c_char_p,
    rank=c.c_int,
    shape=c.POINTER(c.c_int64),
    data=c.c_void_p,
)
Tensors = _define_structure("NfTensors", items=c.POINTER(Tensor), count=c.c_size_t)

Progress = c.CFUNCTYPE(c.c_bool, c.c_void_p, c.c_char_p, c.c_uint64, c.c_uint64)
Allocate = c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_size_t)
Trace = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)

_JOB, _STATUS, _TEXT = c.c_void_p, c.c_int, c.c_char_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "nf_version": (_TEXT,),
    "nf_options": (c.POINTER(Option),),
    "nf_job_new": (_JOB,),
    "nf_job_free": (None, _JOB),
    "nf_cancel": (None, _JOB),
    "nf_output": (_TEXT, _JOB),
    "nf_error": (_TEXT, _JOB),
    "nf_on_progress": (None, _JOB, Progress, c.c_void_p),
    "nf_on_trace": (None, _JOB, Trace, c.c_void_p),
    "nf_on_allocate": (None, _JOB, Allocate, c.c_void_p),
    "nf_set": (_STATUS, _JOB, _TEXT, _TEXT),
    "nf_add_sample": (_STATUS, _JOB, Tensors),
    "nf_convert_model": (_STATUS, _JOB, Model, _TEXT),
    "nf_convert_memory": (_STATUS, _JOB, Model, _TEXT, c.POINTER(Bytes)),
    "nf_info": (_STATUS, _JOB, Model),
    "nf_run": (_STATUS, _JOB, Model, c.POINTER(Tensors)),
    "nf_random_inputs": (_STATUS, _JOB, Model, c.POINTER(Tensors)),
    "nf_compare": (_STATUS, _JOB, Tensors, Tensors),
    "nf_verify": (_STATUS, _JOB, Model, Model),
}


def _load_library() -> c.CDLL:
    name = "libnetfold.dylib" if sys.platform == "darwin" else "libnetfold.so"
    loaded = c.CDLL(os.environ.get("NETFOLD_LIBRARY") or str(PREFIX / "lib" / name))
    for function, (result, *arguments) in _SIGNATURES.items():
        getattr(loaded, function).restype = result
        getattr(loaded, function).argtypes = arguments
    return loaded


library = _load_library()


def _read_option_arguments() -> dict[str, str]:
    arguments: dict[str, str] = {}
    table = library.nf_options()
    while (option := table[len(arguments)]).name:
        arguments[option.name.decode()] = (option.argument or b"").decode()
    return arguments


# The argument placeholder of each option; empty for a flag.
OPTIONS = _read_option_arguments()
