"""Runs the code on a Markdown page as a reader would."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import chdir, redirect_stdout
from pathlib import Path

import pytest

from idiophone.cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"
_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_tutorial(markdown_path, folder):
    """Run a page's `sh` and `python` blocks in order, in `folder` with a copy of examples/, and return their outputs.

    Blocks share files and no variables. Plain idiophone commands run in this process, which spares their start-up.
    """
    shutil.copytree(EXAMPLES, Path(folder) / "examples", dirs_exist_ok=True)
    blocks = _BLOCK.findall(Path(markdown_path).read_text("utf-8"))
    assert blocks, f"{markdown_path} has nothing to run"
    with chdir(folder):
        return [_spawned([sys.executable, "-c", code]) if kind == "python" else _shell(code) for kind, code in blocks]


def _shell(code):
    lines = code.replace("\\\n", " ").splitlines()
    if all(re.fullmatch(r"idiophone [^$*|&;<>`]*", line) for line in lines):
        with redirect_stdout(io.StringIO()) as printed:
            for line in lines:
                main(shlex.split(line)[1:])
        return printed.getvalue()
    if (shell := shutil.which("sh")) is None:
        pytest.skip("this page needs a POSIX shell")
    return _spawned([shell, "-ec", code])


def _spawned(command):
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"exit {done.returncode} from\n{command[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout
