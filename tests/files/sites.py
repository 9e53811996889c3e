"""A web server on loopback whose answers a test decides, request by request."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.files.samples import PHOTO_FILE

PICTURE = (200, {"ETag": '"1"'}, PHOTO_FILE)


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests.append((self.command, self.path))
        status, headers, body = self.server.answer(self)
        if status == 200 and (span := self.headers.get("Range")):
            start, last = map(int, span.removeprefix("bytes=").split("-"))
            status, body = 206, body[start : last + 1]
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD = answer


class _Site(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """Clients hang up on the bodies that they do not need."""


@contextmanager
def site(answer, tls=None):
    """`answer(request)` gives the status, the headers and the body. The server has a `url`."""
    with _Site(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.requests = answer, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def manifest(folder, rows, header="url"):
    (folder / "set.csv").write_text("".join(f"{row}\n" for row in [header, *rows]))
    return str(folder / "set.csv")
