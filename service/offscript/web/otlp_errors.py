"""Refusals on the OTLP routes, in the form that the specification gives them."""

import json

from google.rpc import code_pb2, status_pb2
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PATHS = ("/v1/traces", "/v1/logs")
_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


class OtlpErrors:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in _PATHS:
            await self._app(scope, receive, send)
            return
        refusal: Message = {}

        async def rewritten(message: Message) -> None:
            if message.get("status", 0) >= 400:
                # Every SDK retries a 503, and some drop the batch on a 429.
                refusal.update(message, status=503 if message["status"] == 429 else message["status"])
                return
            if refusal:
                is_json = "json" in Headers(scope=scope).get("content-type", "")
                body = _status(refusal["status"], json.loads(message["body"])["detail"], is_json=is_json)
                kind = "application/json" if is_json else "application/x-protobuf"
                MutableHeaders(scope=refusal).update({"content-type": kind, "content-length": str(len(body))})
                await send(refusal)
                message = {**message, "body": body}
            await send(message)

        await self._app(scope, receive, rewritten)


def _status(status: int, detail: str, *, is_json: bool) -> bytes:
    code = _CODES.get(status, code_pb2.INVALID_ARGUMENT)
    if is_json:
        # Programs may read `detail`, as on every other route.
        return json.dumps({"code": code, "message": detail, "detail": detail}).encode()
    return bytes(status_pb2.Status(code=code, message=detail).SerializeToString())
