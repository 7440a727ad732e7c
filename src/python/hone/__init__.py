"""Hone takes an ONNX model to the fastest GPU engine that is still accurate."""

import os
import sys
from pathlib import Path

from . import _core
from ._commands import (
    accuracy,
    benchmark,
    build,
    convert,
    export,
    generate,
    inspect,
    optimize,
    sweep,
)
from ._decoding import Decoder, State, StatefulSession
from ._engine import Engine, TensorSpec
from ._errors import Error
from ._options import Options
from ._record import record
from ._types import Metric

__all__ = [
    "Decoder",
    "Engine",
    "Error",
    "Metric",
    "Options",
    "State",
    "StatefulSession",
    "TensorSpec",
    "accuracy",
    "benchmark",
    "build",
    "convert",
    "export",
    "generate",
    "include_path",
    "inspect",
    "load_plugin",
    "optimize",
    "provider_library_path",
    "record",
    "sweep",
]
__version__ = _core.version()

# The tokenizers library runs in a child process.
os.environ.setdefault("HONE_PYTHON", sys.executable)


def provider_library_path() -> str:
    """For onnxruntime.register_execution_provider_library."""
    return str(Path(__file__).parent / "lib/libhone_ep.so")


def include_path() -> str:
    """The folder that holds hone/plugin.hpp, for compiling custom operators."""
    return str(Path(__file__).parent / "include")


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Runs a library of custom operators, which then serves the whole process."""
    _core.load_plugin(os.fsencode(path))
