import hashlib

import numpy as np
import pytest
from file_server import serving_files

from idiophone import InputError
from idiophone.io import download as downloads

CONTENT = np.random.default_rng(0).bytes(2_500_000)


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving_files() as server:
        server.files["/file"] = CONTENT
        yield server


def fetch(server):
    return downloads.download(f"{server.url}/file", "file", hashlib.sha256(CONTENT).hexdigest())


def test_a_file_is_fetched_once_and_again_if_it_is_damaged(server):
    assert fetch(server).read_bytes() == CONTENT
    fetch(server).write_bytes(b"damaged")
    assert len(server.asked) == 1
    assert fetch(server).read_bytes() == CONTENT


def test_a_broken_connection_is_taken_up_where_it_stopped(server):
    server.cuts = [1_200_000, 300_000]
    assert fetch(server).read_bytes() == CONTENT
    assert [asked[2] for asked in server.asked] == [None, "bytes=1200000-", "bytes=1500000-"]


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_later_run_goes_on_from_a_failed_one(server, takes_ranges):
    server.cuts = [1000, 0]
    with pytest.raises(InputError, match=r"closed early\. Run this again"):
        fetch(server)
    server.takes_ranges = takes_ranges
    assert fetch(server).read_bytes() == CONTENT
    assert server.asked[-1][2] == "bytes=1000-"


def test_a_wrong_file_is_not_kept(server, tmp_path):
    server.files["/file"] = CONTENT[::-1]
    with pytest.raises(InputError, match="SHA-256"):
        fetch(server)
    assert not any(path.stat().st_size for path in (tmp_path / "idiophone/downloads").iterdir())


def test_a_refusal_says_where_to_put_the_file(server, tmp_path):
    del server.files["/file"]
    with pytest.raises(InputError, match=r"404.*put the file at .*downloads.file$"):
        fetch(server)
    (tmp_path / "idiophone/downloads/file").write_bytes(CONTENT)
    assert fetch(server).read_bytes() == CONTENT
    assert len(server.asked) == 1


def test_a_file_past_the_limit_is_refused_at_once(server, monkeypatch, tmp_path):
    monkeypatch.setattr(downloads, "MAX_BYTES", 2_000_000)
    with pytest.raises(InputError, match="limit of 2 MB"):
        fetch(server)
    assert not (tmp_path / "idiophone/downloads/file.partial").stat().st_size


def test_a_long_download_shows_progress(server, monkeypatch, capsys):
    monkeypatch.setattr("idiophone.core.terminal.QUIET_SECONDS", 0)
    fetch(server)
    assert "Downloading file, in MB: 1 of 3" in capsys.readouterr().err
