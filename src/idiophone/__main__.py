"""The program: the command line, in a console that may be Windows's, or a pipe that closes early."""

import glob
import io
import os
import sys

from idiophone.cli import main

CLOSED_PIPE = 141


def expanded(arguments: list[str]) -> list[str]:
    """With wildcards matched to files, which the shells of Windows leave to the program."""

    def matches(pattern: str) -> list[str]:
        return sorted(glob.glob(pattern.replace("[", "[[]"))) if "*" in pattern or "?" in pattern else []  # noqa: PTH207

    return [each for argument in arguments for each in matches(argument) or [argument]]


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name outside its code page must not lose the result
    if sys.platform == "win32":
        sys.argv[1:] = expanded(sys.argv[1:])
    try:
        main()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail too
        sys.exit(CLOSED_PIPE)


if __name__ == "__main__":
    run()
