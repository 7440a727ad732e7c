"""Takes a data set from a program that runs ONNX Runtime already."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def record(session: Any, limit: int = 512) -> Iterator[list[dict[str, Any]]]:
    """Collects a copy of the inputs of each `session.run` that succeeds, up to `limit` runs.

    The list that it gives is a `data` for any command. The session works as before.
    """
    runs: list[dict[str, Any]] = []
    own = vars(session).get("run")
    original = session.run

    def run(output_names: Any, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        results = original(output_names, input_feed, run_options)
        if len(runs) < limit:
            runs.append({name: _copy(value) for name, value in input_feed.items()})
        return results

    session.run = run
    try:
        yield runs
    finally:
        if own is None:
            del session.run
        else:
            session.run = own


def _copy(value: Any) -> Any:
    """A program may fill the same array again for its next run. An OrtValue has `numpy`."""
    return np.array(value.numpy() if hasattr(value, "numpy") else value)
