import os
import subprocess
import sys
from pathlib import Path

from synthetic import EXAMPLES

from idiophone.__main__ import expanded


def test_a_name_outside_the_code_page_is_printed_and_nothing_is_reported_to_anyone(tmp_path):
    (home := tmp_path / "home").mkdir()
    inherited = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    environment = inherited | {"PYTHONIOENCODING": "cp1252", "HOME": str(home), "XDG_CACHE_HOME": str(home)}
    command = [sys.executable, "-m", "idiophone", "enroll", "王 é", f"{EXAMPLES / 'known.wav'}#end=3", "--store", "s"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment)
    assert printed.decode("cp1252").startswith("Enrolled \\u738b é")
    assert not list(home.rglob("*onnxruntime*"))  # where its telemetry keeps an identifier and a queue


def test_wildcards_are_matched_for_shells_that_do_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("[1]").mkdir()
    paths = [Path("[1]", name) for name in ("a.wav", "b.wav")]
    for path in paths:
        path.touch()
    found = expanded(["compare", "[1]/*.wav", "none*.wav", "--json"])
    assert list(map(Path, found)) == [Path("compare"), *paths, Path("none*.wav"), Path("--json")]
