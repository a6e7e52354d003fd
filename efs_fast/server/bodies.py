"""Reads requests and sends responses so that a slow or vanished client cannot hold resources for long."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from efs_fast.server import Refusal
from efs_fast.server.queues import Places

T = TypeVar("T")

_PIECE_BYTES = 1 << 18
_SILENCE_SECONDS = 60
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


def json_response(value: object, status: int = 200) -> Response:
    """Return `value` as a JSON response, with any headers that the status calls for."""
    # In ASCII, so that no file name or question can fail to encode.
    return Response(json.dumps(value), status, _HEADERS.get(status), "application/json")


async def body_chunks(request: Request) -> AsyncIterator[bytes]:
    """Yield a request's body as it arrives.

    Raises:
        Refusal: 408 if nothing arrives for a minute, or 400 if the client disconnects first.
    """
    stream = request.stream()
    try:
        while (chunk := await asyncio.wait_for(anext(stream, None), _SILENCE_SECONDS)) is not None:
            yield chunk
    except TimeoutError:
        raise Refusal(408, f"nothing arrived for {_SILENCE_SECONDS} s") from None
    except ClientDisconnect:
        raise Refusal(400, "the connection closed before the body was complete") from None


async def small_body(request: Request, most_bytes: int) -> bytes:
    """Read a request's whole body into memory.

    Raises:
        Refusal: 413 if it is longer than `most_bytes`, or as `body_chunks` does.
    """
    body = bytearray()
    async for chunk in body_chunks(request):
        body += chunk
        if len(body) > most_bytes:
            raise Refusal(413, f"the body may have at most {most_bytes:,} bytes")
    return bytes(body)


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Await `work`, and cancel it if the client disconnects first.

    Otherwise a client that times out and asks again would fill a queue by itself. Read the body before
    calling this, because any further message from the client counts as a disconnect.

    Raises:
        Refusal: 499 if the client disconnected.
    """
    task, disconnect = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise Refusal(499, "the client closed the connection")
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()


class LargeResponse(Response):
    """A JSON response that is sent in pieces, and abandoned if the client stops reading.

    If uvicorn were given the whole body at once, a stalled reader would keep it in memory.

    Args:
        value: What to send as JSON.
        places: Limits how many such responses are under way. Each holds a place until it is sent.
    """

    def __init__(self, value: object, places: Places) -> None:
        super().__init__()
        self._value, self._places = value, places

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Encode the body off the event loop and send it, or raise a 429 `Refusal` if no place is free."""
        with self._places, suppress(TimeoutError):
            whole = await asyncio.to_thread(json_response, self._value)
            await send({"type": "http.response.start", "status": 200, "headers": whole.raw_headers})
            for start in range(0, len(whole.body), _PIECE_BYTES):
                end = start + _PIECE_BYTES
                piece = {"body": whole.body[start:end], "more_body": end < len(whole.body)}
                await asyncio.wait_for(send({"type": "http.response.body", **piece}), _SILENCE_SECONDS)
