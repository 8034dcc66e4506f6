"""The three bounds on what one worker takes on: requests that wait, bytes uploaded, and pixels decoded.

Only a full queue refuses. A lack of memory makes a request wait, so that a few clients with huge files all get through.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mdem.service import metrics
from mdem.service.problems import Refusal


class Queue:
    """Counts the requests that are waiting for this worker or being inspected. One that waits for its client is not."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._depth = 0

    def require_room(self) -> None:
        if self._depth >= self._limit:
            raise Refusal("overloaded", "The server is busy. Send the request again after `Retry-After` seconds.")

    @contextmanager
    def place(self) -> Iterator[None]:
        self.require_room()
        self._change(+1)
        try:
            yield
        finally:
            self._change(-1)

    def _change(self, step: int) -> None:
        self._depth += step
        metrics.QUEUE_DEPTH.set(self._depth)


class UploadMemory:
    """The bytes that uploads hold, counted as they arrive, so that a slow client ties up only what it has sent.

    One upload at a time may go over the limit. Otherwise half-received ones could wait for each other for ever.
    """

    def __init__(self, limit: float, queue: Queue) -> None:
        self._limit = limit
        self._queue = queue
        self._held = 0
        self._shares: dict[int, int] = {}
        self._over_limit: int | None = None
        self._freed = asyncio.Event()

    async def take(self, upload: int, size: int) -> None:
        """Wait for room for `size` more bytes. Meanwhile nothing is read from the client, so TCP slows it down."""
        while self._held + size > self._limit:
            if self._over_limit in (None, upload):
                self._over_limit = upload
                break
            with self._queue.place():
                self._freed.clear()
                await self._freed.wait()
        self._shares[upload] = self._shares.get(upload, 0) + size
        self._change(size)

    def release(self, upload: int) -> None:
        self._change(-self._shares.pop(upload, 0))
        if self._over_limit == upload:
            self._over_limit = None
        self._freed.set()

    def _change(self, size: int) -> None:
        self._held += size
        metrics.UPLOAD_BYTES.set(self._held)


class DecodeMemory:
    """The bytes that the threads hold in decoded images. An image that needs more than the limit is decoded alone."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._held = 0
        self._changed = threading.Condition()
        self._turn = threading.Lock()  # Small images would otherwise overtake a large one for ever.

    @contextmanager
    def hold(self, size: int) -> Iterator[None]:
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._held == 0 or self._held + size <= self._limit)
            self._held += size
        try:
            yield
        finally:
            with self._changed:
                self._held -= size
                self._changed.notify()
