"""Requests with a body take turns, which bounds their memory and leaves threads for probes and the page."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from offscript_consumers import limits
from offscript_consumers.errors import Unavailable

# Up to this size a request is quick, and never waits behind a larger one.
SMALL_BYTES = 256 * 1024
MOST_WAITING = 500


class Lane:
    def __init__(self, width: int) -> None:
        self._places, self._waiting = asyncio.Semaphore(width), 0

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        if self._waiting >= MOST_WAITING:
            raise Unavailable("Too many requests are waiting, and this one was not read: try again shortly.")
        self._waiting += 1
        try:
            await self._places.acquire()
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self._places.release()


class Lanes:
    """For one kind of route."""

    def __init__(self, most_bytes: int = limits.RECORD_BYTES) -> None:
        self.most_bytes = most_bytes
        self.small, self.large = Lane(4), Lane(1)
        # Large bodies in memory, whether still arriving or waiting for their lane.
        self.uploads = Lane(4)
