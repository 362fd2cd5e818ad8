"""Makes deleted data unreadable in SQLite's files. It could stay in three places:

| Place                            | What removes it                                             |
|----------------------------------|-------------------------------------------------------------|
| freed pages and cells            | `PRAGMA secure_delete`, which writes zeros over them        |
| older pages in the log           | `empty_log`, which `Database` calls after a delete          |
| the unused middle of a page      | `ErasableBytes`, which keeps a value out of such pages      |
"""

import hashlib
import time

import sqlalchemy as sa

PAGE_BYTES = 8192
# Release 0.1.0 stored values without it, and none of those starts with this by chance.
_PADDING = hashlib.sha256(b"postfit padding").digest().ljust(PAGE_BYTES, b"\0")
# Other writers wait while `empty_log` waits for readers, so it tries often and briefly.
_TRY_MILLISECONDS = 50


class ErasableBytes(sa.TypeDecorator[bytes | memoryview]):
    """Bytes that SQLite stores in overflow pages alone.

    It keeps up to a page of a row inside the table's tree, and rebalancing the tree can leave a copy
    of that part which `secure_delete` never finds. Overflow pages do not move. So a page of padding
    goes first.
    """

    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(
        self, value: bytes | memoryview | None, dialect: sa.Dialect
    ) -> bytes | memoryview | None:
        return _PADDING + value if value is not None and dialect.name == "sqlite" else value

    def process_result_value(
        self, value: bytes | memoryview | None, dialect: sa.Dialect
    ) -> bytes | memoryview | None:
        return memoryview(value)[PAGE_BYTES:] if value and value[:PAGE_BYTES] == _PADDING else value


def empty_log(connection: sa.Connection, seconds: float) -> bool:
    """Move the log into the main file and cut it to nothing. False if a reader still needs it."""
    deadline = time.monotonic() + seconds
    usual_wait = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_TRY_MILLISECONDS}")
    try:
        while True:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()  # Most of it, with no lock.
            if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(_TRY_MILLISECONDS / 1000)
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual_wait}")


def erase_earlier_deletions(connection: sa.Connection) -> None:
    """Rewrite the file, once, if it has ever been written without `secure_delete`."""
    erases_on_delete = int.from_bytes(b"Pfit")
    if connection.exec_driver_sql("PRAGMA application_id").scalar_one() != erases_on_delete:
        connection.exec_driver_sql("VACUUM")
        connection.exec_driver_sql(f"PRAGMA application_id = {erases_on_delete}")
        empty_log(connection, seconds=0)
