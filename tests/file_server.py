"""A server on the loopback address that stands in for Hugging Face and OpenSLR."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0" * 20


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.asked.append((self.command, path, self.headers["Range"]))
        content = server.files.get(path, (404, "EntryNotFound")) if server.is_up else (501, "")
        if isinstance(content, tuple):
            return self.answer(content[0], b"", {"X-Error-Code": content[1]})
        if isinstance(content, list):
            content = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in content]).encode()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.takes_ranges else 0
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        return self.answer(416 if start >= len(content) else 206 if start else 200, content[start:], headers)

    do_HEAD = do_GET

    def answer(self, status, content, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: self.server.cuts.pop(0) if self.server.cuts else None])

    def log_message(self, *_):
        pass


@contextmanager
def serving_files():
    """Its `files` maps a path to bytes, to a repository's list of files, or to a status and the hub's code for it.

    The next answers are cut to the lengths in `cuts`, and `asked` lists each request's method, path and range.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cuts, server.takes_ranges, server.is_up = {}, [], [], True, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
