"""HTTP connections, none of which a client can hold open without using it.

The parser is h11. uvicorn's other one drops the body of a request that offers `Upgrade: h2c`, as
Java's HttpClient and `curl --http2` do.
"""

import asyncio
import resource
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from postfit_api.errors import problem_response
from postfit_core.problems import Problem, Unavailable

MOST_HEADER_BYTES = 80 * 1024
_MOST_CONNECTIONS = 10_000
# For the database, Redis, pipes and temporary files.
_SPARE_FILES = 240
# A body that brings less than this in `stall_seconds` has stalled, so a byte now and then will not do.
_PROGRESS_BYTES = 1024
# The kernel would take megabytes of an answer at once, and a slow reader would then look like a stalled one.
_UNSENT_BYTES = 128 * 1024
_CLOSE = {"Connection": "close"}


class Connections:
    """All of a server's connections, starting with the one that has gone longest without progress."""

    def __init__(self, stall_seconds: float) -> None:
        self.stall_seconds = stall_seconds
        self._most = _room_for_connections()
        self._progressed_at: dict[Connection, float] = {}

    def admit(self, connection: "Connection") -> bool:
        """When full, closes a connection that is waiting for its client. False if none is."""
        while len(self._progressed_at) >= self._most:
            idlest = next((other for other in self._progressed_at if other.awaits_client()), None)
            if idlest is None:
                break
            self.forget(idlest)
            idlest.transport.abort()
        self._progressed_at[connection] = time.monotonic()
        return len(self._progressed_at) <= self._most

    def note_progress(self, connection: "Connection") -> None:
        if self._progressed_at.pop(connection, None) is not None:
            self._progressed_at[connection] = time.monotonic()

    def forget(self, connection: "Connection") -> None:
        self._progressed_at.pop(connection, None)

    def close_stalled(self) -> None:
        """Call about once a second."""
        for connection in list(self._progressed_at):
            if connection.has_sent_more() or not connection.awaits_client() or connection.is_kept_alive():
                self.note_progress(connection)
            elif time.monotonic() - self._progressed_at[connection] > self.stall_seconds:
                connection.give_up()


class Connection(H11Protocol):
    def __init__(self, *arguments: Any, registry: Connections, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._registry = registry
        self._body_bytes_uncounted = self._unsent_bytes_seen = 0
        self._is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        with suppress(OSError):  # The client has gone already.
            transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES
            )
        if not self._registry.admit(self):
            busy = Unavailable("The service is answering as many connections as it can. Try again shortly.")
            self.app = problem_response(busy.problem, busy.headers | _CLOSE)

    def connection_lost(self, exc: Exception | None) -> None:
        self._registry.forget(self)
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        # Headers get one period in all, from the opening of the connection or from their first byte.
        if self.is_kept_alive() or self._completes_a_step_of_the_body(len(data)):
            self._registry.note_progress(self)
        cycle = self.cycle
        super().data_received(data)
        if self.cycle is not cycle:
            self._registry.note_progress(self)

    def resume_writing(self) -> None:
        self._registry.note_progress(self)
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        detail = f"The request is not valid HTTP, or its URL and headers pass {MOST_HEADER_BYTES // 1024} KB."
        is_answered = self._refuse(Problem.titled("Bad request", 400, detail))
        if is_answered and self.cycle is None:
            # Closing while the client is still sending would reset the connection, and lose the answer.
            self.transport.write_eof()
        else:
            self.transport.close()

    def _unsupported_upgrade_warning(self) -> None:
        """An offer to upgrade may be ignored (RFC 9110, 7.8), and is no fault of the client's."""

    def awaits_client(self) -> bool:
        """Whether the client has to send or read before anything more can happen."""
        if self._is_refused or self.transport.get_write_buffer_size() or self.conn.their_state is h11.IDLE:
            return True
        is_held_back = self.flow.read_paused or self.cycle.waiting_for_100_continue
        return self.conn.their_state is h11.SEND_BODY and not is_held_back

    def is_kept_alive(self) -> bool:
        """Between requests, which uvicorn's `timeout_keep_alive` limits."""
        return (
            self.timeout_keep_alive_task is not None
            and self.conn.their_state is h11.IDLE
            and not self.transport.get_write_buffer_size()
        )

    def has_sent_more(self) -> bool:
        """Whether the answer has moved since the last call."""
        before, self._unsent_bytes_seen = self._unsent_bytes_seen, self.transport.get_write_buffer_size()
        return before != self._unsent_bytes_seen

    def give_up(self) -> None:
        has_begun = self.conn.their_state is h11.SEND_BODY or self.conn.trailing_data[0]
        if has_begun and not self.transport.get_write_buffer_size():
            detail = (
                f"The rest of the request did not arrive within {self._registry.stall_seconds:g} seconds. "
                "The limit is set by POSTFIT_STALL_SECONDS."
            )
            self._refuse(Problem.titled("Request timeout", 408, detail))
        self.transport.abort()

    def _completes_a_step_of_the_body(self, size: int) -> bool:
        if self.conn.their_state is not h11.SEND_BODY:
            return False
        steps, self._body_bytes_uncounted = divmod(self._body_bytes_uncounted + size, _PROGRESS_BYTES)
        return steps > 0

    def _refuse(self, problem: Problem) -> bool:
        """Answer in the application's place, and read no more. False if an answer has begun already."""
        may_answer = self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE)
        if self._is_refused or self.transport.is_closing() or not may_answer:
            return False
        self._is_refused = True
        if self.cycle is not None:
            self.cycle.disconnected = True
        answer = problem_response(problem, _CLOSE)
        reason = HTTPStatus(problem.status).phrase
        head = h11.Response(status_code=problem.status, headers=answer.raw_headers, reason=reason)
        self.transport.write((self.conn.send(head) or b"") + answer.body)
        return True


def _room_for_connections() -> int:
    """Raises this process's limit on open files as far as it needs and may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_CONNECTIONS + _SPARE_FILES
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return _MOST_CONNECTIONS
    with suppress(OSError, ValueError):  # macOS may have a lower cap than the hard limit says.
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return max(soft - _SPARE_FILES, soft // 2)
