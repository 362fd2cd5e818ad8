"""What is particular to PostgreSQL.

A connection sends no start-up options, prepares no statement and keeps no setting past a
transaction, so that it works through PgBouncer in session and transaction mode.

The kernel of a suspended server still accepts connections and acknowledges packets, so no TCP
timeout notices. Nor can a statement be given a few seconds, since some take longer. So one that
has had no answer for a second asks the server, over a new connection, whether it is alive.
"""

import threading
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.errors import ConnectionTimeout, DiskFull
from psycopg.pq import Format, TransactionStatus

from postfit_core.problems import Unavailable

T = TypeVar("T")

# The URL's own take precedence. `connect_timeout` is for each of a host's addresses, and 2 is the least.
_PARAMETERS: dict[str, Any] = {"connect_timeout": 2, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
_QUIET_SECONDS = 1.0
_PROBE_SECONDS = 2.0
# Once the server is found silent, calls fail at once for this long, which clears those queued behind.
_REST_SECONDS = 2.0
_LOCK_SECONDS = 20


class _NoAnswer(psycopg.OperationalError):
    pass


class _Connection(psycopg.Connection[Any]):
    # Called ten times a second while there is no answer, with the seconds waited. It raises to give up.
    while_waiting: Callable[[float], None]

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        """psycopg runs every exchange with the server through this."""
        try:
            return super().wait(self._watched(gen), *arguments, **options)
        except _NoAnswer:
            self.close()
            raise

    def _watched(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        started = time.monotonic()
        # A transaction sets its own `lock_timeout`. A lone statement has nowhere to.
        is_lone = self.pgconn.transaction_status == TransactionStatus.IDLE
        try:
            wanted = next(exchange)
            while True:
                if not (ready := (yield wanted)):
                    self.while_waiting(waited := time.monotonic() - started)
                    if is_lone and waited > _LOCK_SECONDS:
                        with suppress(psycopg.Error):
                            self.cancel_safe(timeout=_PROBE_SECONDS)
                        raise _NoAnswer(f"a statement had no answer in {_LOCK_SECONDS} seconds")
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


class Postgres:
    begin_snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: sa.URL, options: Mapping[str, Any], lease_seconds: float) -> None:
        # Without the last, a worker paused inside a transaction would keep its job's row locked.
        self.begin_writing = (
            f"BEGIN; SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{lease_seconds:.0f}s'"
        )
        self._engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, **options
        )
        sa.event.listen(self._engine, "do_connect", self._connect, named=True)
        sa.event.listen(self._engine, "before_cursor_execute", _choose_format, named=True)
        self._probing = threading.Lock()
        self._alive_until = self._silent_until = 0.0

    def engine(self, *, synced: bool) -> sa.Engine:
        if self._is_silent():
            raise Unavailable("The database does not answer. Try again shortly.")
        return self._engine

    def after_use(self, connection: sa.Connection) -> None:
        pass

    def checkpoint(self, connection: sa.Connection) -> None:
        pass

    def is_disk_full(self, error: BaseException | None) -> bool:
        return isinstance(error, DiskFull)

    def close(self) -> None:
        self._engine.dispose()

    def _connect(self, cparams: dict[str, Any], **_: Any) -> _Connection:
        self._require_not_silent()
        parameters = _PARAMETERS | cparams
        try:
            connection = _Connection.connect(prepare_threshold=None, **parameters)
        except ConnectionTimeout:
            self._silent_until = time.monotonic() + _REST_SECONDS
            raise
        # Of the URL's hosts and their addresses, the one that this connection reached.
        reached = connection.info
        same_server = parameters | {"host": reached.host, "hostaddr": reached.hostaddr, "port": reached.port}
        connection.while_waiting = lambda waited: self._require_alive(same_server, waited)
        return connection

    def _require_alive(self, server: Mapping[str, Any], waited: float) -> None:
        if waited < _QUIET_SECONDS:
            return
        with self._probing:  # One probe serves all who wait.
            if not self._is_silent() and time.monotonic() > self._alive_until:
                if _answers(server):
                    self._alive_until = time.monotonic() + _QUIET_SECONDS
                else:
                    self._silent_until = time.monotonic() + _REST_SECONDS
        self._require_not_silent()

    def _is_silent(self) -> bool:
        return time.monotonic() < self._silent_until

    def _require_not_silent(self) -> None:
        if self._is_silent():
            raise _NoAnswer("the server does not answer")


def _answers(server: Mapping[str, Any]) -> bool:
    """A refusal, such as of one connection too many, is an answer too."""
    deadline = time.monotonic() + _PROBE_SECONDS

    def give_up_in_time(_: float) -> None:
        if time.monotonic() > deadline:
            raise _NoAnswer

    try:
        with closing(_Connection.connect(autocommit=True, **server)) as probe:
            probe.while_waiting = give_up_in_time
            probe.execute("SELECT 1")  # A pooler would accept the connection by itself.
    except psycopg.OperationalError as error:
        return not isinstance(error, ConnectionTimeout | _NoAnswer)
    return True


def _choose_format(cursor: Any, context: Any, **_: Any) -> None:
    # By default bytes come back as hexadecimal text, which is twice the size and slow to decode.
    if context.execution_options.get("binary_results"):
        cursor.format = Format.BINARY
