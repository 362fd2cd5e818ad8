"""Byte strings of any length, stored as rows of at most a megabyte.

Both databases cap a value near 1 GB, and short rows let a reader fetch one range alone.
"""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from postfit_core import tables
from postfit_core.database import Database
from postfit_core.limits import MEGABYTE
from postfit_core.problems import NotFound

CHUNK_BYTES = MEGABYTE
# Bounds the memory of a read, and how long a write keeps SQLite's one write lock.
BATCH_CHUNKS = 8
# A table is written in pieces that can be read one at a time. Each costs a little for every column.
_PIECE_BYTES, _PIECE_ROWS = 32 * MEGABYTE, 1024

Bytes = bytes | memoryview
Batch = list[dict[str, object]]


def batches(parent_id: str, parts: Mapping[str, Bytes]) -> list[Batch]:
    """Cut the parts into rows, grouped into what one transaction should write. Copies nothing."""
    rows: Batch = [
        {
            "parent_id": parent_id,
            "part": part,
            "start": start,
            "content": memoryview(content)[start : start + CHUNK_BYTES],
        }
        for part, content in parts.items()
        for start in range(0, len(content), CHUNK_BYTES)
    ]
    return [rows[first : first + BATCH_CHUNKS] for first in range(0, len(rows), BATCH_CHUNKS)]


class ChunkTable:
    def __init__(self, table: sa.Table) -> None:
        self._insert = table.insert()
        self._delete = table.delete().where(table.c.parent_id == sa.bindparam("parent"))
        # Backwards, so that the first row fetched tells how much there is.
        backwards = (
            sa.select(table.c.start, table.c.content)
            .where(table.c.parent_id == sa.bindparam("parent"), table.c.part == sa.bindparam("part"))
            .order_by(table.c.start.desc())
        )
        self._length = backwards.with_only_columns(table.c.start + sa.func.length(table.c.content)).limit(1)
        self._select = (
            backwards.where(table.c.start > sa.bindparam("after"), table.c.start < sa.bindparam("before"))
            .limit(BATCH_CHUNKS)
            .execution_options(binary_results=True)
        )

    def write(self, connection: sa.Connection, batch: Batch) -> None:
        connection.execute(self._insert, batch)

    def delete(self, connection: sa.Connection, parent_id: str) -> None:
        connection.execute(self._delete, {"parent": parent_id})

    def length(self, connection: sa.Connection, parent_id: str, part: str) -> int:
        """As stored, which may be a page more than is read. Zero for a part that does not exist."""
        return int(connection.scalar(self._length, {"parent": parent_id, "part": part}) or 0)

    def read(
        self, connection: sa.Connection, parent_id: str, part: str, start: int = 0, stop: int = 2**62
    ) -> memoryview:
        """The part's bytes from `start` up to `stop`, or to its end."""
        whole: memoryview | None = None
        while whole is None or stop > start:
            wanted = {"parent": parent_id, "part": part, "after": start - CHUNK_BYTES, "before": stop}
            rows = connection.execute(self._select, wanted).all()
            if not rows:
                raise NotFound("It was deleted while it was being read.")
            for offset, content in rows:
                first = max(offset, start)
                piece = memoryview(content)[first - offset : stop - offset]
                if whole is None:
                    whole = np.empty(first - start + len(piece), np.uint8).data
                whole[first - start : first - start + len(piece)] = piece
                stop = first
        assert whole is not None
        return whole


DATASET_CHUNKS = ChunkTable(tables.dataset_chunks)
JOB_CHUNKS = ChunkTable(tables.job_chunks)
REQUEST_CHUNKS = ChunkTable(tables.request_chunks)


def table_to_bytes(table: pa.Table) -> memoryview:
    """Arrow's IPC stream format, which reads back without a copy."""
    buffer = np.empty(_write_stream(table, pa.MockOutputStream()), np.uint8).data
    _write_stream(table, pa.FixedSizeBufferWriter(pa.py_buffer(buffer)))
    return buffer


def _write_stream(table: pa.Table, sink: pa.NativeFile) -> int:
    rows_in_piece = max(_PIECE_BYTES * table.num_rows // max(table.get_total_buffer_size(), 1), _PIECE_ROWS)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=rows_in_piece)
    return int(sink.tell())


def table_from_bytes(content: Bytes) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


def table_in_pieces(db: Database, chunks: ChunkTable, parent_id: str, part: str) -> Iterator[pa.Table]:
    """A stored table, some rows at a time."""
    for batch in pa.ipc.open_stream(_PartReader(db, chunks, parent_id, part)):
        yield pa.Table.from_batches([batch])


class _PartReader(io.RawIOBase):
    """A part as a file, for a reader that knows where it ends."""

    def __init__(self, db: Database, chunks: ChunkTable, parent_id: str, part: str) -> None:
        self._db, self._chunks, self._parent_id, self._part = db, chunks, parent_id, part
        self._fetched_to = 0
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        if size > len(self._unread):
            start = self._fetched_to - len(self._unread)
            with self._db.connect() as connection:
                self._unread = self._chunks.read(
                    connection, self._parent_id, self._part, start, start + size + CHUNK_BYTES
                )
            self._fetched_to = start + len(self._unread)
        wanted, self._unread = self._unread[:size], self._unread[size:]
        return wanted
