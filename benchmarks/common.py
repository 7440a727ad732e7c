"""What the benchmark scripts share."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HONE = os.environ.get("HONE", str(Path(__file__).parent.parent / "build/release/bin/hone"))


def hone(*arguments: object) -> Any:
    """Runs a command of Hone's and returns its report. Its warnings are passed on."""
    done = subprocess.run([HONE, *map(str, arguments), "--json"], capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode(errors="replace"))
    for line in done.stderr.decode(errors="replace").splitlines():
        if line.startswith("warning:"):
            print(line, file=sys.stderr)
    return json.loads(done.stdout)


@contextmanager
def share_the_gpu() -> Iterator[None]:
    """Has the processes that start within it take turns at timing, and compile side by side."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("HONE_TUNING_LOCK", str(Path(folder) / "lock"))
        yield


@contextmanager
def gpu_turn() -> Iterator[None]:
    path = Path(os.environ["HONE_TUNING_LOCK"])
    while True:
        with path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Hone removes the file as its turn ends, and a lock on that one keeps nobody out.
            if os.fstat(lock.fileno()).st_nlink > 0:
                yield
                return
