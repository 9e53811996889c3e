"""Keeping web pages away from a server on loopback.

Whoever drives Prefect's API can run code. CORS alone would not stop a page from doing so: a plain
POST needs no preflight, WebSockets ignore CORS, and a page's own name can be pointed at loopback.
"""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Prefect's UI then reaches nothing but this server, and cannot be framed.
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def same_origin_only(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = POLICY
            await send(message)

        if scope["type"] == "lifespan" or _is_own(Headers(scope=scope)):
            await app(scope, receive, send_with_policy)
        else:
            await PlainTextResponse("Only this server's own pages may use it.", 403)(
                scope, receive, send
            )

    return guarded


def _is_own(headers: Headers) -> bool:
    host = headers.get("host", "")
    on_loopback = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host)  # any port, for tunnels
    return bool(on_loopback) and headers.get("origin") in (None, f"http://{host}")
