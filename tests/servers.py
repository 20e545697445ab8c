"""Servers on loopback: SeaweedFS as S3, plain HTTP, and a proxy that delays, counts and spoils what passes."""

import contextlib
import http.client
import json
import os
import random
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BUCKET, KEY, SECRET = "bucket", "dummy-key", "dummy-secret-1234"


def s3_options(endpoint):
    return {"endpoint": endpoint, "access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}


def s3_environment(endpoint):
    return {f"AWS_{name.upper()}": value for name, value in s3_options(endpoint).items()} | {"AWS_ALLOW_HTTP": "true"}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def request(url, method="GET", body=None):
    parts = urllib.parse.urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, parts.path + f"?{parts.query}" * bool(parts.query), body)
        answer = connection.getresponse()
        return answer.status, answer.read()


class S3:
    """A SeaweedFS whose bucket `bucket` the dummy keys may write and anyone may read.

    `env` (for the programs) and `options` (for `storage_options`) lead to it. The methods go round its S3 gateway.
    """

    def __init__(self, folder):
        weed = shutil.which("weed", path=f"{Path(__file__).parent.parent}/target/seaweedfs/bin:{os.environ['PATH']}")
        assert weed, "SeaweedFS's `weed` is not installed: run tests/setup"
        identities = [
            {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]},
            {"name": "anonymous", "actions": [f"Read:{BUCKET}", f"List:{BUCKET}"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        names = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        flags = """-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -dir=. -filer -s3
            -s3.config=s3.json -s3.port.iceberg=0 -volume.max=100 -master.volumeSizeLimitMB=1000
            -volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3.localSocket=s3.sock"""
        with open(folder / "log", "w") as log:
            arguments = [weed, "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
            self.process = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.env, self.options = s3_environment(self.endpoint), s3_options(self.endpoint)
        self._files = f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/"
        for _ in range(1200):
            with contextlib.suppress(OSError, AssertionError):
                if request(f"{self.endpoint}/status")[0] == 200:
                    return self.put("ready", b"yes")
            if self.process.poll() is not None:
                break
            time.sleep(0.05)
        self.close()
        raise RuntimeError((folder / "log").read_text()[-2000:])

    def url(self, key):
        return f"s3://{BUCKET}/{key}"

    def put(self, key, content):
        # In its first seconds, SeaweedFS drops some of its own connections.
        assert any(request(self._files + urllib.parse.quote(key), "PUT", content)[0] < 300 for _ in range(5))

    def delete(self, key):
        assert request(f"{self._files}{urllib.parse.quote(key)}?recursive=true", "DELETE")[0] < 300

    def upload(self, path, key):
        """Copies a file or a folder, and returns its URL."""
        files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda file: self.put(str(key / file.relative_to(path)), file.read_bytes()), files))
        return self.url(key)

    def get(self, key):
        status, content = request(self._files + urllib.parse.quote(key))
        return content if status == 200 else None

    def keys(self, folder):
        """The keys of all objects under a folder, relative to it."""
        from xml.etree import ElementTree

        found, query = [], {"list-type": 2, "prefix": f"{folder}/"}
        while True:
            page = ElementTree.fromstring(request(f"{self.endpoint}/{BUCKET}?{urllib.parse.urlencode(query)}")[1])
            found += [key.text.removeprefix(f"{folder}/") for key in page.findall(".//{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return [key for key in found if key and not key.endswith("/")]
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def contents(self, folder):
        return {key: self.get(f"{folder}/{key}") for key in self.keys(folder)}

    def close(self):
        self.process.kill()
        self.process.wait()


class Server(ThreadingHTTPServer):
    """Serves from a thread, within a `with` block."""

    request_queue_size = 512

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on answers that they no longer need."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in [*dict(headers).items(), ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def answer_with_file(self, path):
        if not path.is_file():
            return self.answer(404)
        content, found = path.read_bytes(), path.stat()
        headers = {"ETag": f'"{found.st_mtime_ns}"', "Last-Modified": self.date_time_string(found.st_mtime)}
        if "Range" not in self.headers or not content:
            return self.answer(200, content, headers)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, end = (int(first), int(last) + 1) if first else (max(len(content) - int(last), 0), len(content))
        headers["Content-Range"] = f"bytes {start}-{min(end, len(content)) - 1}/{len(content)}"
        self.answer(206, content[start:end], headers)


def python_server(folder):
    """What `python -m http.server` is: it has pages that list folders, and ignores ranges."""

    class Files(SimpleHTTPRequestHandler):
        log_message = Handler.log_message

    return Server(lambda *arguments: Files(*arguments, directory=folder))


def static_server(folder, admits=lambda handler: True):
    """A server that honours ranges and lists nothing."""

    class Files(Handler):
        def do_GET(self):
            path = folder / urllib.parse.unquote(self.path.split("?")[0]).lstrip("/")
            self.answer_with_file(path) if admits(self) else self.answer(401, self.path.encode())

    return Server(Files)


@dataclass
class Passed:
    method: str
    path: str
    range: str | None
    status: int
    bytes: int
    started: float


class Proxy(Server):
    """Passes requests on to `upstream` after `delay` seconds, and notes them in `passed`.

    `fault(method, path)` may return "drop" (before the server sees the request), "lose" (after), "cut" or "503".
    `env` and `options` lead to S3 through it.
    """

    def __init__(self, upstream, delay=0.0, fault=lambda method, path: None):
        super().__init__(Relay)
        self.upstream, self.delay, self.fault, self.passed = upstream.removeprefix("http://"), delay, fault, []
        self.env, self.options = s3_environment(self.endpoint), s3_options(self.endpoint)


def flaky(share, seed=0):
    """A `fault` that spoils this share of the requests, in every way."""
    draw = random.Random(seed)
    return lambda method, path: draw.choice(["drop", "lose", "cut", "503"]) if draw.random() < share else None


class Relay(Handler):
    def setup(self):
        super().setup()
        self.onward = http.client.HTTPConnection(self.server.upstream, timeout=60)

    def finish(self):
        self.onward.close()
        super().finish()

    def relay(self):
        started, sent = time.monotonic(), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(self.server.delay)
        fault = self.server.fault(self.command, self.path)
        if fault == "503":
            return self.answer(503)
        if fault != "drop":
            # The Host header stays, as S3's signature covers it.
            self.onward.request(self.command, self.path, sent or None, dict(self.headers))
            answer = self.onward.getresponse()
            body = answer.read()
            self.server.passed.append(
                Passed(self.command, self.path, self.headers["Range"], answer.status, len(body), started)
            )
        self.close_connection = fault is not None
        if fault in ("drop", "lose"):
            return None
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", answer.getheader("Content-Length", len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
