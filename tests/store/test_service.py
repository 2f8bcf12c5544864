"""The HTTP service, as a real process on loopback."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from serving import Load, Server, encoded
from synthetic import EXAMPLES
from tutorial import run_tutorial
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import idiophone
from idiophone import Store, Voiceprint, compare

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="the tests use process groups")]

RATE = 16_000
CORI, JOHN = ((EXAMPLES / name).read_bytes() for name in ("cori-2.webm", "john-2.opus"))
LIMITS = ("--max-megabytes=2", "--max-seconds=30", "--max-requests=8", "--max-failures=2")


@pytest.fixture(scope="module")
def served(enrolled, tmp_path_factory):
    return shutil.copytree(enrolled, tmp_path_factory.mktemp("served") / "store")


@pytest.fixture(scope="module")
def server(served):
    with Server(served, served.parent / "log", *LIMITS, token="secret") as server:
        yield server


@pytest.fixture
def claimed(served, voiceprints, request):
    """A name with cori's voice, and no failures."""
    Store(served).enroll(name := request.node.originalname, voiceprints["cori"][0])
    return name


def begin_upload(server, path, n_bytes, content_type="multipart/form-data; boundary=x"):
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", path, headers=server.headers | {"Content-Length": n_bytes, "Content-Type": content_type})
    return closing(connection)


def streamed(server, name, samples, last="end"):
    content = (samples * 32_000).astype("<i2").tobytes()
    url = f"{server.url.replace('http', 'ws')}/v1/speakers/{name}/stream?rate={RATE}"
    with connect(url, additional_headers=server.headers, proxy=None) as stream:
        for start in range(0, len(content), 50_001):
            stream.send(content[start : start + 50_001])
        stream.send(last)
        messages = [json.loads(stream.recv())]
        while messages[-1].get("final") is False:
            messages.append(json.loads(stream.recv()))
    return messages


class Near(float):
    """Equal within a tolerance, since rounding both sides would part two that straddle a step."""

    __hash__ = None

    def __eq__(self, other):
        return abs(self - other) <= 1e-3


def unnamed(result):
    return json.loads(
        re.sub(r'"name": "[^"]*", "quality"', '"quality"', json.dumps(result)),
        parse_float=Near,
    )


def test_the_tutorial_runs_as_written(tmp_path):
    text = (Path(__file__).parents[2] / "docs" / "tutorial-verification.md").read_text("utf-8")
    assert shlex.split(re.search("^idiophone serve .*", text, re.MULTILINE)[0])[2:] == ["--store", "logins"]
    with Server(tmp_path / "logins", tmp_path / "log") as server:
        (page := tmp_path / "page.md").write_text(text.replace("http://127.0.0.1:8000", server.url), "utf-8")
        enrolled, verified, identified, python, kept, chunks, curled, tried, login, removed = run_tutorial(
            page, tmp_path
        )
    assert "john: 1 recording" in enrolled
    assert verified.index("Accepted as cori") < verified.index("Not accepted as cori")
    assert identified.index("taken to be john") < identified.index("Nobody known")
    assert python.split() == ["True", "False", "False"]
    assert kept.split() == ["True", "True"]
    assert chunks.splitlines()[-1] == "Accepted: True"
    assert json.loads(curled)["n_recordings"] == 1
    assert [json.loads(line)["accepted"] for line in tried.splitlines()] == [True, False]
    assert login.splitlines() == ["Welcome.", "That did not sound like you.", "Please say more, somewhere quiet."]
    assert json.loads(removed.splitlines()[0]) == {"removed": "cori"}
    assert "john:" not in removed


def test_the_answers_are_those_of_the_library(server, served):
    store = Store(served)
    assert unnamed(server.post("speakers/cori/verify", CORI).json()) == unnamed(store.verify("cori", CORI).to_dict())
    assert unnamed(server.post("identify", CORI, top=1).json()) == unnamed(store.identify(CORI, top=1).to_dict())
    compared = server.client.post("/v1/compare", files={"known": CORI, "questioned": JOHN}).json()
    assert unnamed(compared) == unnamed(compare(CORI, JOHN, model=store.model).to_dict())
    assert store.verify("cori", Voiceprint.from_bytes(server.post("voiceprints", CORI).content))


def test_it_diarizes_one_channel_or_two(server, served, clips):
    expected = idiophone.diarize(CORI, speakers=1, store=Store(served)).to_dict()
    answer = server.post("diarize", CORI, speakers=1)
    assert (answer.status_code, answer.json().keys() - {"warnings"}) == (200, expected.keys() - {"warnings"})
    assert "cori" in answer.text
    call = np.zeros((8 * RATE, 2))
    call[: 4 * RATE, 0], call[4 * RATE :, 1] = clips["cori"][1][: 4 * RATE], clips["john"][1][: 4 * RATE]
    assert len(server.post("diarize", encoded(call)).json()["talkers"]) == 2


def test_any_name_is_enrolled_listed_and_removed(server, clips):
    audio = encoded(clips["john"][0][: 2 * RATE])
    for name in ("cori/verify", "../Zoë 100%#?"):
        path = f"/v1/speakers/{quote(name, safe='')}"
        answer = server.client.post(path, files=[("audio", audio), ("audio", audio)]).json()
        assert (answer["name"], answer["n_recordings"], len(answer["warnings"])) == (name, 1, 1)
        assert server.client.post(f"{path}/verify", files={"audio": audio}).json()["same_recording"]
        assert name in [speaker["name"] for speaker in server.client.get("/v1/speakers").json()]
        assert [server.client.delete(path).status_code for _ in range(2)] == [200, 404]


def test_everything_but_the_health_check_and_the_pages_needs_the_token(server):
    wrong = {"Authorization": "Bearer secre"}
    for path, methods in server.client.get("/openapi.json", headers=wrong).json()["paths"].items():
        for method in methods:
            answer = server.client.request(method, path.format(name="cori"), headers=wrong)
            assert answer.status_code == (200 if path == "/health" else 401)
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"{server.url.replace('http', 'ws')}/v1/speakers/cori/stream", proxy=None)
    addresses = re.findall(r'(?:src|href)="(.*?)"', server.client.get("/docs", headers=wrong).text)
    assert len(addresses) >= 2
    assert all(address.startswith("/") and server.client.get(address).is_success for address in addresses)


def test_bad_requests_get_their_status_and_leave_nothing_in_the_log(server, served, voiceprints):
    path, verify = str(EXAMPLES / "cori-2.opus"), "speakers/cori/verify"
    chunked = iter([b'--x\r\nContent-Disposition: form-data; name="audio"; filename="a"\r\n\r\n', bytes(3_000_000)])
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    for answer, status, error in [
        (server.post("speakers/nobody/verify", CORI), 404, "unknown_speaker"),
        (server.post("speakers/%0A", CORI), 422, "bad_input"),
        (server.post(verify, b""), 422, "bad_input"),
        (server.post(verify, (path, b"spoken words")), 422, "bad_input"),
        (server.post(verify, path.encode()), 422, "bad_input"),
        (server.post(verify, (None, path)), 422, "bad_input"),
        (server.post(verify, voiceprints["cori"][1].to_bytes()), 422, "bad_input"),
        (server.post(verify, CORI, false_accept_rat=0.01), 422, "bad_input"),
        (server.post(verify, CORI, false_accept_rate=1e-9), 422, "bad_input"),
        (server.post(verify, encoded(np.zeros(RATE))), 422, "too_little_speech"),
        (server.client.post(f"/v1/{verify}", json={"audio": path}), 422, "bad_input"),
        (server.client.post(f"/v1/{verify}", files=[("audio", CORI)] * 2), 422, "bad_input"),
        (server.client.post(f"/v1/{verify}", content=b"spoken words", headers=multipart), 422, "bad_input"),
        (server.post(verify, encoded(np.zeros(99 * RATE), format="FLAC")), 413, "too_long"),
        (server.client.post("/v1/speakers/x", files=[("audio", CORI)] * 9), 413, "too_long"),
        (server.client.post(f"/v1/{verify}", content=chunked, headers=multipart), 413, "too_large"),
    ]:
        assert (answer.status_code, answer.json()["error"]) == (status, error), answer.text
        assert str(served) not in answer.text
    assert server.post(verify, ("a.webm#start=900", CORI)).json()["accepted"]
    assert not re.search("spoken|secret|Traceback", server.log.read_text())


def test_size_and_room_are_checked_before_the_body_is_sent(server):
    with begin_upload(server, "/v1/identify", 10**12) as huge:
        assert huge.getresponse().status == 413
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(begin_upload(server, "/v1/identify", 999))
        with begin_upload(server, "/v1/identify", 999) as ninth:
            assert ninth.getresponse().status == 503
        assert server.client.get("/health").status_code == 200
    while server.client.get("/v1/speakers").status_code == 503:
        time.sleep(0.01)


def test_failures_are_limited_even_if_they_come_at_once(server, claimed, clips):
    impostor = encoded(clips["john"][1][: 3 * RATE])
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: server.post(f"speakers/{claimed}/verify", impostor), range(4)))
    assert sorted(answer.status_code for answer in answers) == [200, 200, 429, 429]
    refused = server.post(f"speakers/{claimed}/verify", CORI)
    assert (refused.status_code, 0 < int(refused.headers["Retry-After"]) <= 300) == (429, True)
    assert server.post("speakers/cori/verify", CORI).json()["accepted"]


def test_old_failures_no_longer_count(server, served, claimed):
    Store(served).storage.update_failures(claimed, lambda _: [time.time() - 301] * 2)
    assert server.post(f"speakers/{claimed}/verify", CORI).json()["accepted"]


def test_a_stream_ends_as_verify_does_and_counts_as_an_attempt(server, served, claimed, clips):
    *updates, final = streamed(server, claimed, samples := clips["cori"][1][: 6 * RATE])
    expected = Store(served).verify(claimed, (samples * 32_000).astype(np.int16), rate=RATE)
    assert [update["final"] for update in updates] == [False] * 4
    expected = unnamed(expected.to_dict() | {"final": True})
    assert unnamed(final) | {"phones": None} == expected | {"phones": None}  # a stream's shares are a little coarser
    assert streamed(server, claimed, np.zeros(31 * RATE))[-1]["status"] == 413
    assert streamed(server, claimed, clips["john"][1][: 2 * RATE])[-1]["accepted"] is False
    assert streamed(server, claimed, clips["john"][1][: 2 * RATE], last="hang up")[-1]["status"] == 422
    for name, status in ((claimed, 429), ("nobody", 404)):
        with pytest.raises(InvalidStatus, match=str(status)):
            streamed(server, name, samples)


def test_a_fault_of_the_store_is_not_the_clients(server, served, claimed):
    (file := Store(served).storage.path_of(claimed)).write_bytes(b"")
    answer = server.post(f"speakers/{claimed}/verify", CORI)
    assert (answer.status_code, server.client.delete(f"/v1/speakers/{claimed}").status_code) == (503, 200)
    assert file.name in server.log.read_text()
    assert file.name not in answer.text


def test_it_does_not_start_unsafely_or_on_a_port_in_use(run, tmp_path, monkeypatch):
    monkeypatch.delenv("IDIOPHONE_TOKEN", raising=False)
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it started"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        for option, cause in (
            ("--host=0.0.0.0", "token"),
            ("--workers=1", "cannot listen"),
            ("--max-seconds=0", "above 0"),
        ):
            status, _, err = run("serve", "--store", tmp_path / "store", port, option)
            assert (status, cause in err) == (2, True)
    assert not (tmp_path / "store").exists()


def test_without_a_token_it_refuses_web_pages_and_it_finishes_its_requests_when_stopped(folder, tmp_path):
    body = b'--x\r\nContent-Disposition: form-data; name="audio"; filename="a"\r\n\r\n' + JOHN + b"\r\n--x--\r\n"
    with Server(folder, tmp_path / "log") as server, begin_upload(server, "/v1/speakers/john", len(body)) as upload:
        for headers in ({"Origin": "https://site.invalid"}, {"Host": "site.invalid"}):
            assert server.client.get("/v1/speakers", headers=headers).status_code == 403
        server.process.send_signal(signal.SIGINT)
        while "Shutting down" not in server.log.read_text():
            time.sleep(0.01)
        upload.send(body)
        assert (upload.getresponse().status, server.process.wait(60)) == (200, 0)
    assert "john" in Store(folder)


def test_nothing_acknowledged_is_lost_when_a_loaded_server_is_killed(place, tmp_path):
    for name in ("lj", "cori"):
        Store(place).remove(name)
    with Server(place, tmp_path / "log", "--workers=2", "--max-failures=999") as server:
        (load := Load(server, 4)).run(20, [lambda: (server.kill(), server.start())])
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert load.faults(place) == []
    assert load.sure["shared"]
    assert None in {status for _, status in load.statuses}
