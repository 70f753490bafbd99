"""The listening socket: admission of calls, the HTTP endpoints, and graceful shutdown."""

import asyncio
import json
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from hmac import compare_digest
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.typing import Subprotocol

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import Engine
from causalturn.serving.config import ServerConfig
from causalturn.serving.connection import Call
from causalturn.serving.metrics import ServerMetrics
from causalturn.serving.protocol import parse_query
from causalturn.serving.scheduler import Scheduler
from causalturn.streaming.endpointer import Endpointer
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message

LISTEN_PATH = "/v2/listen"
MAX_MESSAGE_BYTES = 1 << 20
#: The seconds that calls get at shutdown to decode and send their open turns.
FLUSH_TIMEOUT = 3.0
# Browsers cannot set headers on a websocket, so they offer the subprotocols `token` and the key.
_AUTHENTICATION_SUBPROTOCOLS = ("token", "bearer")
_DRAIN_POLL_SECONDS = 0.02


class _Rejection(NamedTuple):
    status: HTTPStatus
    #: The metric's label, and the `status` of `/ready`.
    reason: str
    message: str


class _ConnectionHandler:
    """Answers HTTP requests, admits calls and runs them."""

    def __init__(self, endpointer: Endpointer, scheduler: Scheduler, config: ServerConfig, metrics: ServerMetrics):
        self._endpointer = endpointer
        self._scheduler = scheduler
        self._config = config
        self._metrics = metrics
        self._call_limit = config.get_call_limit(scheduler.worker_count)
        self._calls: dict[ServerConnection, Call] = {}
        self._is_draining = False
        metrics.open_calls.set_function(self._count_calls)
        metrics.healthy_workers.set_function(scheduler.count_healthy_workers)
        metrics.max_calls.set(self._call_limit)

    def process_request(self, connection: ServerConnection, request: Request) -> Response | None:
        """Return an HTTP response, or None to accept the websocket."""
        path, _, query = request.path.partition("?")
        rejection = self._check_origin(connection, request)
        if rejection is None:
            match path.rstrip("/"):
                case "/health":
                    is_healthy = self._scheduler.count_healthy_workers() == self._scheduler.worker_count
                    return self._build_status_response(connection, "ok" if is_healthy else "unhealthy")
                case "/ready":
                    rejection = self._check_capacity()
                    return self._build_status_response(connection, rejection.reason if rejection else "ok")
                case "/metrics":
                    body = generate_latest(self._metrics.registry).decode()
                    return _build_response(connection, HTTPStatus.OK, body, CONTENT_TYPE_LATEST)
                case other if other != LISTEN_PATH:
                    rejection = _Rejection(HTTPStatus.NOT_FOUND, "not_found", f"connect to {LISTEN_PATH}")
        rejection = rejection or self._check_key(request) or self._check_capacity() or self._add_call(connection, query)
        if rejection is None:
            return None
        self._metrics.rejected_calls.labels(rejection.reason).inc()
        return _build_error_response(connection, rejection)

    async def run_call(self, connection: ServerConnection) -> None:
        if call := self._calls.get(connection):
            self._metrics.calls.inc()
            await call.run()

    async def drain(self, timeout: float) -> None:
        """Reject new calls, wait up to `timeout` seconds for the open ones to close, then flush and close the rest."""
        self._is_draining = True
        await self._wait_for_calls(timeout)
        for call in self._calls.values():
            call.request_shutdown()
        await self._wait_for_calls(FLUSH_TIMEOUT)
        for connection in self._calls:
            connection.transport.abort()

    async def _wait_for_calls(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._count_calls():
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)

    def _count_calls(self) -> int:
        return sum(connection.state is not State.CLOSED for connection in self._calls)

    def _check_origin(self, connection: ServerConnection, request: Request) -> _Rejection | None:
        # Some client libraries send the server's own address. It serves no page, so that is safe.
        local_origins = (f"http://{host}:{connection.local_address[1]}" for host in ("127.0.0.1", "localhost", "[::1]"))
        if {*self._config.origins, *local_origins}.issuperset(request.headers.get_all("Origin")):
            return None
        return _Rejection(HTTPStatus.FORBIDDEN, "origin", "pages from this origin may not connect: see --origin")

    def _check_key(self, request: Request) -> _Rejection | None:
        expected = self._config.api_key.encode(errors="replace")
        if not expected or any(compare_digest(key.encode(errors="replace"), expected) for key in _get_keys(request)):
            return None
        message = "send the server's key as `Authorization: Token KEY` or `Sec-WebSocket-Protocol: token, KEY`"
        return _Rejection(HTTPStatus.UNAUTHORIZED, "unauthorized", message)

    def _check_capacity(self) -> _Rejection | None:
        if self._is_draining:
            return _Rejection(HTTPStatus.SERVICE_UNAVAILABLE, "draining", "the server is shutting down")
        if not self._scheduler.count_healthy_workers():
            return _Rejection(HTTPStatus.SERVICE_UNAVAILABLE, "unhealthy", "the model is unavailable")
        call_count = self._count_calls()
        if call_count >= self._call_limit:
            return _Rejection(HTTPStatus.TOO_MANY_REQUESTS, "full", f"the limit is {self._call_limit} concurrent calls")
        if call_count and self._scheduler.get_queue_delay() > self._config.max_queue_delay:
            return _Rejection(HTTPStatus.SERVICE_UNAVAILABLE, "overloaded", "the server is overloaded")
        return None

    def _add_call(self, connection: ServerConnection, query: str) -> _Rejection | None:
        """The call counts against the limit until its TCP connection closes, even if the handshake fails."""
        try:
            self._calls[connection] = Call(
                connection, parse_query(query), self._endpointer, self._scheduler, self._config, self._metrics
            )
        except InputError as error:
            return _Rejection(HTTPStatus.BAD_REQUEST, "bad_request", str(error))
        connection.connection_lost_waiter.add_done_callback(lambda _: self._calls.pop(connection))
        return None

    def _build_status_response(self, connection: ServerConnection, status: str) -> Response:
        http_status = HTTPStatus.OK if status == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
        fields = {"status": status, "calls": self._count_calls(), "max_calls": self._call_limit}
        return _build_json_response(connection, http_status, fields)


def _get_keys(request: Request) -> list[str]:
    """Return the keys in the `Authorization` and `Sec-WebSocket-Protocol` headers."""
    keys = ["".join(request.headers.get_all("Authorization")).partition(" ")[2]]
    scheme, _, key = ",".join(request.headers.get_all("Sec-WebSocket-Protocol")).partition(",")
    return [*keys, key.strip()] if scheme.strip() in _AUTHENTICATION_SUBPROTOCOLS else keys


def _select_subprotocol(connection: ServerConnection, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    """A browser closes the connection unless the server selects one of its subprotocols."""
    return next((subprotocol for subprotocol in offered if subprotocol in _AUTHENTICATION_SUBPROTOCOLS), None)


def _build_response(connection: ServerConnection, status: HTTPStatus, body: str, content_type: str) -> Response:
    response = connection.respond(status, body)
    del response.headers["Content-Type"]
    response.headers["Content-Type"] = content_type
    return response


def _build_json_response(connection: ServerConnection, status: HTTPStatus, fields: dict[str, Any]) -> Response:
    return _build_response(connection, status, json.dumps(fields) + "\n", "application/json")


def _build_error_response(connection: ServerConnection, rejection: _Rejection) -> Response:
    fields = {"err_code": rejection.status.name, "err_msg": rejection.message}
    response = _build_json_response(connection, rejection.status, fields)
    response.headers["dg-error"] = json.dumps(rejection.message)[1:-1]  # where Flux clients read the cause
    if rejection.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        response.headers["Retry-After"] = "1"
    return response


@asynccontextmanager
async def start_server(
    endpointer: Endpointer, config: ServerConfig, extra_engines: Sequence[Engine] = ()
) -> AsyncIterator[str]:
    """Listen and yield the server's URL. A normal exit drains the open calls first.

    Args:
        endpointer: The default policy, and the engine of the first worker.
        config: The server's settings.
        extra_engines: The engines of further workers.
    """
    metrics = ServerMetrics()
    scheduler = Scheduler([endpointer.engine, *extra_engines], metrics, config.decode_timeout)
    handler = _ConnectionHandler(endpointer, scheduler, config, metrics)
    endpointer.create_session().push_audio(np.zeros(SAMPLE_RATE, np.float32))  # loads the VAD
    options: dict[str, Any] = {
        "process_request": handler.process_request,
        "select_subprotocol": _select_subprotocol,
        "max_size": MAX_MESSAGE_BYTES,
        "compression": None,
        "server_header": None,
    }
    async with scheduler.start(), serve(handler.run_call, config.host, config.port, **options) as server:
        listener = server.sockets[0]
        host, port = listener.getsockname()[:2]
        yield f"ws://{f'[{host}]' if listener.family == socket.AF_INET6 else host}:{port}{LISTEN_PATH}"
        await handler.drain(config.drain_timeout)


async def serve_until_stopped(
    endpointer: Endpointer, config: ServerConfig, extra_engines: Sequence[Engine] = ()
) -> None:
    """Run `start_server` until SIGTERM."""
    stop_requested = asyncio.Event()
    with suppress(NotImplementedError):  # Windows has no signal handlers on the event loop
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop_requested.set)
    async with start_server(endpointer, config, extra_engines) as url:
        log_message(f"listening on {url}")
        await stop_requested.wait()
