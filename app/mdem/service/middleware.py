"""What happens around every request. Plain ASGI, since `BaseHTTPMiddleware` costs a task and a stream for each."""

import asyncio
import base64
import logging
import random
import re
import secrets
import time
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mdem.service import metrics
from mdem.service.problems import Refusal, problem_response

log = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz")
CLIENT_GONE = 499  # nginx's status for it, which only logs and metrics ever see
REQUEST_ID = re.compile(r"[ -~]{1,200}")
LINGER_S = 120


class Tracing:
    """Gives each request an id, a line in the log and a count in the metrics, and answers for a bug."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        own_id = Headers(scope=scope).get("x-request-id", "")
        # Not `uuid4`: its system call gives up the GIL, and the event loop then queues for it behind the decoders.
        request_id = own_id if REQUEST_ID.fullmatch(own_id) else random.randbytes(8).hex()
        status = CLIENT_GONE
        start = time.perf_counter()

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self.app(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception:
            log.exception("Request %s failed", request_id)
            if status == CLIENT_GONE:
                bug = Refusal("internal_error", f"This is a bug in MDEM. The log has it under request {request_id}.")
                await problem_response(bug)(scope, receive, send_with_id)

        seconds = time.perf_counter() - start
        # Labelled by route and not by path, or every mistyped URL would add a time series.
        metrics.count_request(getattr(scope.get("route"), "path", "other"), status, seconds)
        level = logging.DEBUG if status == 200 and scope["path"] in PROBES else logging.INFO
        log.log(
            level,
            "%s %s %d %.0f ms id=%s",
            scope["method"],
            scope["raw_path"].decode(),
            status,
            seconds * 1e3,
            request_id,
        )


class UploadGuard:
    """Times out stalled uploads, and sees to it that a client refused in mid-upload receives the refusal.

    Closing a socket with unread data resets the connection, and most clients read nothing until they have sent
    everything. So the answer goes out at once, but is only ended after the rest of the upload has been thrown away.
    """

    def __init__(self, app: ASGIApp, timeout_s: float) -> None:
        self.app = app
        self.timeout_s = timeout_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD"):
            return await self.app(scope, receive, send)

        uploading = True
        stalled = False

        async def receive_in_time() -> Message:
            nonlocal uploading, stalled
            if not uploading:
                return await receive()
            try:
                async with asyncio.timeout(self.timeout_s):
                    message = await receive()
            except TimeoutError:
                stalled = True
                raise Refusal("upload_stalled", f"No data came for {self.timeout_s:g} s. Send it again.") from None
            uploading = message.get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            if not uploading:
                await send(message)
            elif message["type"] == "http.response.start":
                # A client that has yet to send its body, or stops sending it, cannot reuse the connection.
                await send({**message, "headers": [*message["headers"], (b"connection", b"close")]})
            else:
                await send({**message, "more_body": True})

        await self.app(scope, receive_in_time, send_and_linger)
        if uploading:
            with suppress(TimeoutError, Refusal):
                async with asyncio.timeout(LINGER_S):
                    while uploading and not stalled:
                        await receive_in_time()
            await send({"type": "http.response.body"})


class RequireKey:
    """Lets a request through only with the key, unless it is for a health check or the page."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app = app
        self.key = key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _is_public(scope["path"]):
            return await self.app(scope, receive, send)
        if secrets.compare_digest(_offered_key(Headers(scope=scope)), self.key):
            return await self.app(scope, receive, send)

        detail = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `X-API-Key: KEY`."
        # A browser cannot add a header on its way to /docs, but it can ask for a password.
        challenge = 'Basic realm="MDEM: the password is the API key"' if scope["path"] == "/docs" else "Bearer"
        response = problem_response(Refusal("unauthorized", detail), {"WWW-Authenticate": challenge})
        await response(scope, receive, send)


def _is_public(path: str) -> bool:
    return path == "/" or path in PROBES or path.startswith("/static/")


def _offered_key(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    key = headers.get("x-api-key", credentials).encode("latin-1")
    if scheme.lower() == "basic" and "x-api-key" not in headers:
        with suppress(ValueError):
            return base64.b64decode(key).partition(b":")[2]
    return key
