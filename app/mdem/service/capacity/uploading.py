"""The bound on the memory that uploads hold, shared out so that no client can hold up another.

Bytes count as they arrive, so a slow client ties up only what it has sent. Four rules do the rest:

1. An upload is read only while all that is left of it would fit. One can then always finish, and free its memory
   for the next: this is the banker's algorithm.
2. It must also leave room for another of its size, up to a limit, so large uploads never crowd out small ones.
3. A trickling upload is dropped if another is waiting for the memory that it holds.
4. Small uploads do not spread into the room that is kept for one of the largest size.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from mdem.service import metrics
from mdem.service.capacity.allocator import release_free_memory
from mdem.service.problems import RequestError, overloaded

MIN_BYTES_PER_S = 100_000  # An upload trickles once it has fallen `SLACK_S` behind this pace.
SLACK_S = 3.0
CHECK_EVERY_S = 0.5
CHUNKED_CLIENTS = 16  # So many uploads of unknown length can outgrow their first allowance at once.


@dataclass(eq=False)
class Share:
    """One upload's part of the memory."""

    length: int | None  # The bytes that the client has declared, or None for a chunked upload.
    abort: Callable[[RequestError], None]  # Ends the upload with this error.
    held: int = 0
    complete: bool = False
    due: float = field(default_factory=lambda: time.monotonic() + SLACK_S)  # From then on, it counts as trickling.


class UploadMemory:
    """Holds all uploads to `max_upload + spare` bytes together. Use it from the event loop only.

    `max_upload` is the largest that one upload can be. At most `max_waiting` uploads wait for room at a time.
    """

    def __init__(self, *, max_upload: int, spare: int, max_waiting: int) -> None:
        self._max_upload = max_upload
        self._spare = spare
        self._max_waiting = max_waiting
        self._free = max_upload + spare
        self._free_for_small = spare
        self._shares: set[Share] = set()
        self._waiting: dict[Share, int] = {}  # The free bytes that each needs, longest wait first.
        self._freed = asyncio.Event()

    async def take(self, share: Share, size: int) -> None:
        """Wait for room for `size` more bytes. Meanwhile nothing is read from the client, so TCP slows it down."""
        if share.held <= self._spare // 8 < share.held + size:
            release_free_memory()  # A large upload cannot reuse the gaps that small ones have left.
        if (needed := self._room_needed(share, size)) > self._room(share):
            await self._wait(share, needed)
        self._shares.add(share)
        share.held += size
        share.due = min(share.due + size / MIN_BYTES_PER_S, time.monotonic() + SLACK_S)
        self._change(share, size)

    def release(self, share: Share) -> None:
        """Give back all that `share` holds."""
        self._shares.discard(share)
        self._change(share, -share.held)
        self._freed.set()

    def _is_small(self, share: Share) -> bool:
        return share.length is not None and share.length <= self._spare // 16

    def _room(self, share: Share) -> int:
        return min(self._free, self._free_for_small) if self._is_small(share) else self._free

    def _room_needed(self, share: Share, size: int) -> int:
        length = share.length
        if length is None:  # It is taken for a small one, until it proves otherwise.
            allowance = min(self._spare // (2 * CHUNKED_CLIENTS), self._max_upload)
            length = allowance if share.held + size <= allowance else self._max_upload
        return length - share.held + min(length, self._spare // 4)

    async def _wait(self, share: Share, needed: int) -> None:
        if len(self._waiting) >= self._max_waiting:
            # A hang-up cannot be seen behind unread data. So the upload that is likeliest to have left makes way.
            self._abort(next(iter(self._waiting)), overloaded())
        self._waiting[share] = needed
        try:
            while needed > self._room(share):
                if share.length is None and share.held and self._is_deadlocked():
                    raise overloaded()
                self._drop_trickling(share, needed)
                with suppress(TimeoutError):
                    async with asyncio.timeout(CHECK_EVERY_S):
                        while needed > self._room(share):
                            self._freed.clear()
                            await self._freed.wait()
        finally:
            self._waiting.pop(share, None)
        share.due = time.monotonic() + SLACK_S

    def _is_deadlocked(self) -> bool:
        """Whether all uploads wait for each other, which takes chunked ones that have outgrown their allowance."""
        return self._shares <= self._waiting.keys() and min(self._waiting.values(), default=0) > self._free

    def _drop_trickling(self, share: Share, needed: int) -> None:
        """Drop trickling uploads, the largest first, if the work in hand will not make room and that will."""
        room = self._room(share)
        in_the_way = {other for other in self._shares if room == self._free or self._is_small(other)}
        lacking = needed - room - sum(other.held for other in in_the_way if other.complete)
        now = time.monotonic()
        trickling = [other for other in in_the_way - self._waiting.keys() if not other.complete and other.due < now]
        if sum(other.held for other in trickling) < lacking:
            return
        detail = "The upload was so slow that the server needed its memory for others. Send less at a time."
        for other in sorted(trickling, key=lambda other: other.held, reverse=True):
            if lacking > 0:
                lacking -= other.held
                self._abort(other, RequestError("upload_stalled", detail))

    def _abort(self, share: Share, error: RequestError) -> None:
        self._waiting.pop(share, None)
        share.complete = True  # It takes no more, and its memory is about to come free.
        share.abort(error)

    def _change(self, share: Share, size: int) -> None:
        self._free -= size
        self._free_for_small -= size * self._is_small(share)
        metrics.UPLOAD_BYTES.set(self._max_upload + self._spare - self._free)
