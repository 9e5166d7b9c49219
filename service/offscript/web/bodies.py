"""Request bodies as records. Requests take turns, which bounds memory and leaves threads for the probes."""

import asyncio
import hashlib
import io
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Annotated

from anyio import Semaphore
from fastapi import Depends, HTTPException, Request

from offscript.rules.parsing import MOST_BYTES, as_text
from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unavailable, Unreadable
from offscript_consumers.events import Position, Record, digest
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import GZIP_MAGIC, inflated
from offscript_consumers.sources.files import read_stream

UPLOAD_SECONDS = 120
# Up to this size a request is quick, and never waits behind a larger request.
SMALL_BYTES = 256 * 1024
MOST_WAITING = 500


class Lanes:
    """How many requests one route handles at once."""

    def __init__(self, most_bytes: int = limits.RECORD_BYTES) -> None:
        self.most_bytes = most_bytes
        self.small, self.large = Semaphore(4), Semaphore(1)
        # Large bodies in memory, whether still arriving or waiting for their lane.
        self.uploads = Semaphore(4)


async def read_limited(request: Request, most_bytes: int) -> bytes:
    too_large = HTTPException(413, f"This request may hold at most {most_bytes >> 20} MiB.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > most_bytes:
            raise too_large
    return bytes(data)


def _unless_crowded(lane: Semaphore) -> Semaphore:
    if lane.statistics().tasks_waiting >= MOST_WAITING:
        raise Unavailable("Too many requests are waiting, and this one was not read: try again shortly.")
    return lane


async def _upload(request: Request) -> AsyncIterator[tuple[bytes, int]]:
    """The body and the route's size limit. Holds the request's place in its lane until it is answered."""
    lanes = request.app.state.lanes[request.scope["route"].path]
    is_short = 0 <= int(request.headers.get("content-length", -1)) <= SMALL_BYTES
    async with nullcontext() if is_short else _unless_crowded(lanes.uploads):
        try:
            data = await asyncio.wait_for(read_limited(request, lanes.most_bytes), UPLOAD_SECONDS)
        except TimeoutError:
            detail = f"The request's body did not arrive within {UPLOAD_SECONDS} seconds."
            raise HTTPException(408, detail) from None
        is_small = len(data) <= SMALL_BYTES and not data.startswith(GZIP_MAGIC)
        async with _unless_crowded(lanes.small if is_small else lanes.large):
            yield data, lanes.most_bytes


class Body:
    def __init__(self, upload: Annotated[tuple[bytes, int], Depends(_upload)], request: Request) -> None:
        if request.headers.get("content-encoding", "identity").lower() not in ("identity", "gzip"):
            raise HTTPException(415, "The only Content-Encoding that can be read is gzip.")
        raw, most_bytes = upload
        try:
            data = inflated(raw, most_bytes)
        except Unreadable as error:
            status = 413 if error.reason == Reason.TOO_LARGE else 400
            raise HTTPException(status, f"Refused: {error}.") from None
        # With the body in the hash, a key that is used again by mistake cannot swallow other events.
        key = request.headers.get("idempotency-key")
        origin = digest([key, hashlib.sha256(data).hexdigest()]) if key else uuid.uuid4().hex
        headers = tuple((name.decode("latin-1"), value) for name, value in request.headers.raw)
        position = Position(f"request {origin[:8]}", 1)
        self.whole = Record(data, position, origin, time.time(), headers=headers, most_bytes=most_bytes)

    def records(self, mapping: LogMapping) -> list[Record]:
        """A body is read as a file would be. A Schema Registry frame is one record."""
        whole = self.whole
        if whole.value.startswith((b"\x00\x00", b"\x01")):
            return [whole]
        found = read_stream(io.BytesIO(whole.value), whole.position.source, mapping, origin=whole.origin)
        if len(records := list(islice(found, limits.REQUEST_RECORDS + 1))) > limits.REQUEST_RECORDS:
            raise HTTPException(413, f"A request may hold at most {limits.REQUEST_RECORDS:,} records.")
        return [replace(record, received_at=whole.received_at, headers=whole.headers) for record in records]


async def _rules_file(request: Request) -> str:
    # The limit that is stated to the user is the file's own.
    return as_text(await read_limited(request, 4 * MOST_BYTES), "The upload")


RequestBody = Annotated[Body, Depends()]
RulesFile = Annotated[str, Depends(_rules_file)]
