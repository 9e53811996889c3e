"""Keeping one broken TLS connection from breaking all the others of its thread.

Python leaves a socket's error in OpenSSL's queue, which belongs to the thread, and newer versions
then raise it for healthy sockets too (python/cpython#148594). Dask serves all connections on one
thread, so a worker that dies would cut off the rest. Dask can preload this module.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _clearing(operation: Callable[..., Any]) -> Callable[..., Any]:
    def cleared(*arguments: Any, **options: Any) -> Any:
        try:
            return operation(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # refusing a cipher is a call that empties the queue
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise

    return cleared


class _Socket(ssl.SSLSocket):
    do_handshake = _clearing(ssl.SSLSocket.do_handshake)
    read = _clearing(ssl.SSLSocket.read)
    send = _clearing(ssl.SSLSocket.send)


def isolate_tls_errors() -> None:
    """For this process's sockets from now on."""
    ssl.SSLContext.sslsocket_class = _Socket


def dask_setup(server: object) -> None:
    isolate_tls_errors()
