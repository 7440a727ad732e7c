"""Runs clang-tidy on every source of the build whose inputs have changed since it last passed.

A source's inputs are its compile command, the files that the compiler read for it, .clang-tidy and
clang-tidy's version. Each pass leaves their hash in build/lint/passed, so a new clone checks all.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
LINT = ROOT / "build/lint"
PASSED = LINT / "passed"

# Most of clang-tidy's time goes into parsing these, so it reads them from modules that it builds
# once. The compiler has them precompiled too.
COMMON = """algorithm chrono filesystem functional list map mutex ranges set span thread
unordered_map unordered_set variant fmt/format.h fmt/ranges.h nlohmann/json.hpp"""
MODULES = {"common": COMMON.split(), "testing": [*COMMON.split(), "gmock/gmock.h"]}


@cache
def hash_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def files_read() -> dict[Path, list[Path]]:
    """By object file, as Ninja has recorded them. One that is not up to date is left out."""
    ninja = [str(ROOT / ".deps/env/bin/ninja"), "-C", str(BUILD), "-t", "deps"]
    found = {}
    for entry in subprocess.check_output(ninja, text=True).split("\n\n"):
        head, *names = entry.strip().splitlines() or [""]
        if head.endswith("(VALID)"):
            found[BUILD / head.split(": #deps")[0]] = [BUILD / name.strip() for name in names]
    return found


def write_modules() -> None:
    for name, headers in MODULES.items():
        (LINT / f"{name}.h").write_text("".join(f"#include <{header}>\n" for header in headers))
    entries = [f'module {name} [system] {{ header "{name}.h" export * }}\n' for name in MODULES]
    (LINT / "modules.map").write_text("".join(entries))
    shutil.rmtree(LINT / "modules", ignore_errors=True)


def module_flags(read: list[Path]) -> list[str]:
    """None for a source that reads less, and so may lack the paths to those headers."""
    names = {path.name for path in read}
    if "json.hpp" not in names:
        return []
    flags = [
        "-fmodules",
        "-fno-implicit-module-maps",
        f"-fmodule-map-file={LINT / 'modules.map'}",
        f"-fmodules-cache-path={LINT / 'modules'}",
        f"-include{LINT / ('testing.h' if 'gmock.h' in names else 'common.h')}",
    ]
    return [f"--extra-arg={flag}" for flag in flags]


def compile_commands() -> list[dict[str, str]]:
    """One for each source. Clang cannot read GCC's precompiled headers, so they are taken out."""
    commands: dict[str, dict[str, str]] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        if path.suffix == ".cpp" and not path.is_relative_to(ROOT / ".deps"):
            entry["command"] = re.sub(r" -Winvalid-pch -include \S+", "", entry["command"])
            commands.setdefault(entry["file"], entry)
    return list(commands.values())


def main() -> int:
    commands = compile_commands()
    PASSED.mkdir(parents=True, exist_ok=True)
    (LINT / "compile_commands.json").write_text(json.dumps(commands))
    write_modules()
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    settings = [version, *map(hash_of, sorted(ROOT.glob("*/.clang-tidy")) + [ROOT / ".clang-tidy"])]
    read = files_read()

    def stamp_of(entry: dict[str, str]) -> Path | None:
        files = read.get(BUILD / entry["output"], [])
        if not files or not all(map(Path.exists, files)):
            return None
        inputs = [*settings, entry["command"], *sorted(map(hash_of, files))]
        return PASSED / hashlib.sha256("\n".join(inputs).encode()).hexdigest()

    flags = {x["file"]: module_flags(read.get(BUILD / x["output"], [])) for x in commands}

    def passes(source: str, stamp: Path | None) -> bool:
        command = ["clang-tidy", "-p", str(LINT), "--quiet", *flags[source], source]
        passed = subprocess.call(command) == 0
        if passed and stamp:
            stamp.touch()
        return passed

    stamps = {entry["file"]: stamp_of(entry) for entry in commands}
    due = {source: stamp for source, stamp in stamps.items() if not (stamp and stamp.exists())}
    print(f"clang-tidy: {len(due)} of {len(stamps)} sources have changed", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(passes, due, due.values()))) else 1


if __name__ == "__main__":
    sys.exit(main())
