"""Starts the command, which is a native program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program that it becomes would go on doing so.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/hone", ["hone", *sys.argv[1:]])


if __name__ == "__main__":
    main()
