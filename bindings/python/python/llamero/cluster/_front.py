"""The address that clients connect to. It only passes requests on: the replicas check keys, origins and bodies."""

from __future__ import annotations

import asyncio
import hmac
import json
from contextlib import suppress
from typing import Any

from aiohttp import web
from ray.exceptions import RayError
from ray.serve.exceptions import BackPressureError, RayServeException
from ray.serve.handle import DeploymentHandle

from ._affinity import prefixes
from ._messages import Head, Request, end_to_end

# How long a request waits for a replica to come back. A health check is not kept waiting.
PATIENCE, HEALTH_PATIENCE = 30, 2
LOST = "the replica that had this request is gone; send it again"
KINDS = {
    400: "invalid_request_error",
    408: "invalid_request_error",
    413: "invalid_request_error",
    429: "rate_limit_error",
}
KEY_HEADERS = (b"authorization", b"x-api-key")
FAILURES = (RayError, RayServeException, StopAsyncIteration)


def _route(request: web.BaseRequest) -> str:
    return request.path.removeprefix("/v1")


def _error(request: web.BaseRequest, status: int, message: str) -> dict[str, Any]:
    """In the shape of the route's API."""
    if _route(request).startswith("/messages"):
        kind = "request_too_large" if status == 413 else KINDS.get(status, "overloaded_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"error": {"message": message, "type": KINDS.get(status, "unavailable_error"), "param": None, "code": None}}


def _refusal(request: web.BaseRequest, status: int, message: str) -> web.Response:
    headers = {"Retry-After": "1"} if status in (429, 503) else {}
    return web.json_response(_error(request, status, message), status=status, headers=headers)


def _last_event(request: web.BaseRequest) -> bytes:
    body = _error(request, 503, LOST)
    if _route(request) == "/responses":
        body |= {"type": "error", "code": "server_error", "message": LOST, "param": None}
    name = "event: error\n" if "type" in body else ""
    return f"{name}data: {json.dumps(body)}\n\n".encode()


class Front:
    def __init__(self, keys: list[str], max_body: int, timeout: float) -> None:
        self._keys = [key.encode() for key in keys]
        self.replicas: DeploymentHandle[Any] | None = None
        self._max_body, self._timeout = max_body, timeout

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        """A client that leaves cancels this."""
        if self.replicas is None:
            return _refusal(request, 503, "the model is loading")
        if not request.raw_path.startswith("/"):
            return _refusal(request, 400, "the request's target is not a path")
        try:
            # The replica will refuse a stranger whatever the body, so that is not read.
            body = await asyncio.wait_for(self._read(request), self._timeout) if self._may_enter(request) else b""
        except asyncio.TimeoutError:
            return _refusal(request, 408, "the body did not arrive in time")
        if body is None:
            return _refusal(request, 413, f"the body is larger than {self._max_body} bytes")
        message = Request(request.method, request.raw_path, end_to_end(request.headers.items()), body, prefixes(body))
        answer: Any = self.replicas.remote(message)
        try:
            return await self._relay(request, answer)
        finally:
            answer.cancel()

    def _may_enter(self, request: web.BaseRequest) -> bool:
        offers = [value.strip() for name, value in request.raw_headers if name.lower() in KEY_HEADERS]
        return not self._keys or any(
            hmac.compare_digest(offer[-len(key) :], key) for offer in offers for key in self._keys
        )

    async def _read(self, request: web.BaseRequest) -> bytes | None:
        if (request.content_length or 0) > self._max_body:
            return None
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        async for data in request.content.iter_any():
            body += data
            if len(body) > self._max_body:
                return None
        return bytes(body)

    async def _relay(self, request: web.BaseRequest, answer: Any) -> web.StreamResponse:
        try:
            await asyncio.wait_for(anext(answer), HEALTH_PATIENCE if _route(request) == "/health" else PATIENCE)
            head: Head = await anext(answer)
        except BackPressureError:
            return _refusal(request, 429, "too many requests are waiting")
        except asyncio.TimeoutError:
            return _refusal(request, 503, "no replica is available")
        except FAILURES:
            return _refusal(request, 503, LOST)
        if head.body is not None:
            return web.Response(status=head.status, headers=head.headers, body=head.body)

        stream = web.StreamResponse(status=head.status, headers=head.headers)
        with suppress(ConnectionError, asyncio.TimeoutError):
            await stream.prepare(request)
            try:
                async for events in answer:
                    await asyncio.wait_for(stream.write(events), self._timeout)
            except FAILURES:
                await asyncio.wait_for(stream.write(_last_event(request)), self._timeout)
            return stream
        # A client that has stalled must not take what it has for the whole reply.
        if request.transport:
            request.transport.abort()
        return stream
