"""What every request passes first: who may ask, how much, and the record of it."""

import logging
import secrets
from time import perf_counter
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from efs_fast.base.errors import EfsError
from efs_fast.server import Refusal, is_loopback
from efs_fast.server.bodies import json_response
from efs_fast.server.metrics import Metrics

logger = logging.getLogger(__name__)

_PROBES = ("/healthz", "/readyz")
_OPEN = (*_PROBES, "/docs", "/openapi.json")


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, metrics: Metrics) -> None:
        self._app, self._key, self._metrics = app, api_key, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status, cause, request_id = perf_counter(), 0, None, secrets.token_hex(8)

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            self._admit(scope["path"], Headers(scope=scope))
            await self._app(scope, receive, sending)
        except Refusal as refusal:
            await json_response({"detail": str(refusal)}, refusal.status)(scope, receive, sending)
            cause = str(refusal)
        except Exception as error:
            logger.exception("request %s failed", request_id)
            cause = str(error) if isinstance(error, EfsError) else f"see request {request_id} in the log"
            await json_response({"detail": cause}, 500)(scope, receive, sending)

        # By the route's pattern: a label for each path that anyone asks for would grow without end.
        route, seconds = getattr(scope.get("route"), "path", "other"), perf_counter() - began
        self._metrics.requests.labels(route, status).inc()
        self._metrics.latency.labels(route).observe(seconds)
        if route not in (*_PROBES, "/metrics"):
            fields = {"id": request_id, "method": scope["method"], "route": route, "status": status}
            fields |= {"seconds": round(seconds, 4)} | ({"cause": cause[:500]} if cause else {})
            logger.info("request", extra={"fields": fields})

    def _admit(self, path: str, headers: Headers) -> None:
        if self._key is not None:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            right = secrets.compare_digest(token.encode("latin-1"), self._key.encode())
            if path not in _OPEN and not (right and scheme.lower() == "bearer"):
                raise Refusal(401, "send the header Authorization: Bearer, with the server's EFS_API_KEY")
        elif path not in _PROBES and not _local(headers):
            raise Refusal(403, "without EFS_API_KEY, only programs on this machine may ask, and no web page")


def _local(headers: Headers) -> bool:
    """Any page in the user's browser can reach loopback, also through a host name of its own."""
    host = headers.get("host", "")
    try:
        named = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(named) and headers.get("origin") in (None, f"http://{host}")
