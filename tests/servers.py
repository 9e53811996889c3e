"""Real servers on loopback for the tests: S3, Azure, and a proxy that counts and fails."""

import hmac
import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from base64 import b64encode
from contextlib import ExitStack, closing, contextmanager, suppress
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

BUCKET = "saliency"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"


def lacking(reason):
    """Skip the test, except in CI, where it fails."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(program):
    """The path of a program, without which the test is `lacking`."""
    return shutil.which(program) or lacking(f"{program} is not on PATH")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def s3_environment(endpoint):
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": endpoint,
        "NO_PROXY": "127.0.0.1,localhost",
    }


@contextmanager
def seaweedfs(directory, host="127.0.0.1"):
    """Runs an S3 server that holds the empty, writable BUCKET, and gives its endpoint."""
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("s3", "master", "volume", "filer")
    options = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = free_ports(len(options))
    command = [
        require("weed"),
        "server",
        f"-dir={directory}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",  # or a lone master waits 15 s to elect itself
        "-volume.max=64",
        "-s3",
        f"-s3.ip.bind={host}",
        "-s3.port.iceberg=0",
        f"-s3.config={directory / 's3.json'}",
        *(f"{option}={port}" for option, port in zip(options, ports, strict=True)),
    ]
    endpoint, log = f"http://{host}:{ports[0]}", directory / "weed.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _make_bucket(endpoint):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield endpoint
    finally:
        server.kill()  # it takes half a minute to obey SIGTERM
        server.wait()
        for port in ports:
            for leftover in Path("/tmp").glob(f"seaweed*-{port}.sock"):
                leftover.unlink()


def _make_bucket(endpoint):
    """SeaweedFS makes a bucket when an administrator first writes to it."""
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    store = S3Store(
        BUCKET,
        endpoint=endpoint,
        access_key_id=ACCESS_KEY,
        secret_access_key=SECRET_KEY,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    with suppress(BaseError, OSError):
        store.put("ready", b"first")
        store.put("ready", b"second")  # a new SeaweedFS 4.18 holds its second write for 15 s
        store.delete("ready")
        return True
    return False


@contextmanager
def web_server(directory):
    """Serves a folder's files, and gives its URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Proxy(ThreadingHTTPServer):
    """Stands at `url` in front of an http server, while it is used as a context manager.

    `requests` holds the (method, path) of each request that was passed on. While `up` is false,
    every connection is dropped without an answer, and counted in `dropped`. With `refusal`
    set to (text, status), paths that hold the text get that status, and are counted in `refused`.
    """

    request_queue_size = 128

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target = urlsplit(target).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.up = True
        self.dropped = 0
        self.refusal = None
        self.refused = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.up = False
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill their clients in mid-request, which is no news."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.up:
            self.server.dropped += 1
            self.close_connection = True
            return
        if (refusal := self.server.refusal) and refusal[0] in self.path:
            self.server.refused += 1
            self.send_error(refusal[1])
            return
        self.server.requests.append((self.command, self.path))
        upstream = http.client.HTTPConnection(self.server.target)
        try:
            # The Host header stays as it is, because the request's signature covers it.
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
        finally:
            upstream.close()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if response.getheader("Content-Length") is None:
            self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = forward


@contextmanager
def azurite(directory):
    """Runs Microsoft's emulator with the empty container BUCKET, and gives the variables for it."""
    (port,), account, key = free_ports(1), "tests", b64encode(SECRET_KEY.encode()).decode()
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [require("azurite-blob"), "--blobHost=127.0.0.1", f"--blobPort={port}", *options]
    endpoint, log = f"http://127.0.0.1:{port}/{account}", directory / "azurite.log"
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{account}:{key}"}
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while not _make_container(endpoint, account):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"Azurite did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield {
            "AZURE_STORAGE_ACCOUNT_NAME": account,
            "AZURE_STORAGE_ACCOUNT_KEY": key,
            "AZURE_STORAGE_ENDPOINT": endpoint,
            "NO_PROXY": "127.0.0.1,localhost",
        }
    finally:
        server.kill()
        server.wait()


def _make_container(endpoint, account):
    """obstore cannot, so the request is signed here, with none of the eleven standard headers."""
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items())]
    text = "\n".join([*lines, f"/{account}/{account}/{BUCKET}", "restype:container"])
    signature = b64encode(hmac.digest(SECRET_KEY.encode(), text.encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey {account}:{signature}"
    with (
        suppress(ConnectionError),
        closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as server,
    ):
        server.request("PUT", f"/{account}/{BUCKET}?restype=container", headers=headers)
        return server.getresponse().status == 201
    return False
