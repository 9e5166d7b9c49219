"""Request bodies as records."""

import asyncio
import hashlib
import io
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import islice
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from offscript.web.lanes import SMALL_BYTES, Lanes
from offscript_consumers import limits
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import digest
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.payloads import GZIP_MAGIC, inflated
from offscript_consumers.records import Position, Record
from offscript_consumers.sources.files.opening import read_stream

UPLOAD_SECONDS = 120


class Body:
    def __init__(self, data: bytes, request: Request) -> None:
        self.data, self._most_bytes = data, _lanes(request).most_bytes
        self._headers = tuple((name.decode("latin-1"), value) for name, value in request.headers.raw)
        # With the body in the hash, a key that is used again by mistake cannot swallow other events.
        key = request.headers.get("idempotency-key")
        self._origin = digest([key, hashlib.sha256(data).hexdigest()]) if key else uuid.uuid4().hex
        self._label, self._received_at = f"request {self._origin[:8]}", time.time()

    def as_record(self) -> Record:
        return Record(
            self.data,
            Position(self._label, 1),
            self._origin,
            self._received_at,
            headers=self._headers,
            most_bytes=self._most_bytes,
        )

    def records(self, mapping: LogMapping) -> list[Record]:
        """A body is read as a file would be. A Schema Registry frame is one record."""
        if self.data.startswith((b"\x00\x00", b"\x01")):
            return [self.as_record()]
        found = read_stream(io.BytesIO(self.data), self._label, mapping, origin=self._origin)
        if len(records := list(islice(found, limits.REQUEST_RECORDS + 1))) > limits.REQUEST_RECORDS:
            raise HTTPException(413, f"A request may hold at most {limits.REQUEST_RECORDS:,} records.")
        return [replace(record, received_at=self._received_at, headers=self._headers) for record in records]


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


def _lanes(request: Request) -> Lanes:
    lanes: Lanes = request.app.state.lanes[request.scope["route"].path]
    return lanes


async def _raw(request: Request) -> AsyncIterator[bytes]:
    """Holds the request's place in its lane until it is answered."""
    lanes = _lanes(request)
    async with AsyncExitStack() as places:
        if not 0 <= int(request.headers.get("content-length", -1)) <= SMALL_BYTES:
            await places.enter_async_context(lanes.uploads.taken())
        try:
            data = await asyncio.wait_for(read_limited(request, lanes.most_bytes), UPLOAD_SECONDS)
        except TimeoutError:
            raise HTTPException(
                408, f"The request's body did not arrive within {UPLOAD_SECONDS} seconds."
            ) from None
        is_small = len(data) <= SMALL_BYTES and not data.startswith(GZIP_MAGIC)
        async with (lanes.small if is_small else lanes.large).taken():
            yield data


def _body(raw: Annotated[bytes, Depends(_raw)], request: Request) -> Body:
    if request.headers.get("content-encoding", "identity").lower() not in ("identity", "gzip"):
        raise HTTPException(415, "The only Content-Encoding that can be read is gzip.")
    try:
        return Body(inflated(raw, _lanes(request).most_bytes), request)
    except Unreadable as error:
        raise HTTPException(413 if error.reason == Reason.TOO_LARGE else 400, f"Refused: {error}.") from None


RequestBody = Annotated[Body, Depends(_body)]
