"""Runs the code on a Markdown page as a reader would."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_tutorial(markdown_path, folder):
    """Run a page's `sh` and `python` blocks in order, in `folder` with a copy of examples/, and return their outputs.

    Each block is a process of its own, so blocks share files and no variables. Blocks of other kinds are skipped.
    """
    shutil.copytree(EXAMPLES, Path(folder) / "examples", dirs_exist_ok=True)
    commands = {"sh": [shutil.which("sh"), "-ec"], "python": [sys.executable, "-c"]}
    blocks = [block for block in _BLOCK.findall(Path(markdown_path).read_text("utf-8")) if block[0] in commands]
    assert blocks, f"{markdown_path} has nothing to run"
    if commands["sh"][0] is None and any(language == "sh" for language, _ in blocks):
        pytest.skip("this page needs a POSIX shell")
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    outputs = []
    for language, code in blocks:
        done = subprocess.run([*commands[language], code], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{markdown_path}: exit {done.returncode} from\n{code}\n{done.stdout}{done.stderr}"
        outputs.append(done.stdout)
    return outputs
