"""Install the packages of an environment file into a folder, with no conda client.

Arguments: the file, the folder, and optionally a cache to use instead of the user's.
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: Path, cache: Path | None) -> None:
    wanted = yaml.safe_load(file.read_text())
    records = await rattler.solve(
        wanted["channels"],
        wanted["dependencies"],
        gateway=rattler.Gateway(cache_dir=cache and cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    cache = Path(sys.argv[3]) if len(sys.argv) > 3 else None
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), cache))
    os._exit(0)  # rattler's worker threads can abort an orderly interpreter shutdown
