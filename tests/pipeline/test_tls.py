"""Without `isolate_tls_errors`, this fails on Python 3.14 with a recent OpenSSL."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

from flows.clusters.tls import isolate_tls_errors


def connection(security):
    """Its two ends."""
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        far = pool.submit(client.wrap_socket, socket.create_connection(listener.getsockname()))
        return server.wrap_socket(listener.accept()[0], server_side=True), far.result()


def test_a_broken_connection_leaves_the_others_working(monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)
    isolate_tls_errors()
    security = distributed.Security.temporary()
    (healthy, its_peer), (broken, gone) = connection(security), connection(security)
    with healthy, its_peer, broken:
        gone.close()
        with pytest.raises(OSError):
            while True:
                broken.send(b"anyone there?")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
