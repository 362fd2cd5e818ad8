"""Stored tables, whether uploaded or sent inline with a job."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import orjson
import pyarrow as pa
import sqlalchemy as sa
from pydantic import BaseModel, Field

from postfit_core.chunks import DATASET_CHUNKS, batches, table_from_bytes, table_in_pieces, table_to_bytes
from postfit_core.database import Database, Now
from postfit_core.job_states import UNFINISHED, Kind
from postfit_core.packing import packed, unpacked, unpacked_bytes
from postfit_core.problems import Conflict, Invalid, NotFound, ServiceError
from postfit_core.tables import ID_PATTERN, datasets, jobs, new_id
from postfit_engine.design.size import UnreadTable
from postfit_engine.design.table_notes import TYPED_NUMBERS, flaw_of, with_notices
from postfit_engine.results.base import Notice

ColumnType = Literal["integer", "number", "boolean", "text", "date", "datetime", "empty"]
_COLUMN_TYPES: dict[int, ColumnType] = {
    pa.int64().id: "integer",
    pa.float64().id: "number",
    pa.float32().id: "number",
    TYPED_NUMBERS.id: "number",
    pa.dictionary(pa.int32(), pa.string()).id: "text",
    pa.bool_().id: "boolean",
    pa.string().id: "text",
    pa.large_string().id: "text",
    pa.date32().id: "date",
    pa.timestamp("s").id: "datetime",
    pa.null().id: "empty",
}
_WRITER_GONE_SECONDS = 600
_UNCLAIMED_SECONDS = 24 * 3600


class Column(BaseModel):
    name: str = Field(description="As a formula names it.")
    type: ColumnType = Field(description="How its values were read. `empty` has none that could be.")
    missing: int = Field(description="Rows without a value.")
    categories: Literal["unordered", "ordered"] | None = Field(
        None, description="Set if it came with its levels declared, which then keep their order."
    )
    unusable: str | None = Field(None, description="Why a model that uses it will be refused.")


class Dataset(BaseModel):
    """A stored table, which any number of fits and predictions can name as `dataset_id`."""

    id: str = Field(description="The dataset.")
    name: str | None = Field(description="The name it was uploaded under.")
    created_at: datetime = Field(description="When it was stored.")
    inline: bool = Field(description="Sent as a job's `data`, and so deleted with the last job that uses it.")
    rows: int = Field(description="Number of rows.")
    columns: list[Column] = Field(description="In the table's order.")
    warnings: list[Notice] = Field(description="What to know about how the file was read.")


@dataclass(frozen=True)
class Shape:
    """All that is needed to admit a job."""

    schema: pa.Schema
    rows: int


class Idempotency(NamedTuple):
    key: str
    request_digest: str


_INSERT = datasets.insert().values(created_at=Now())
_VISIBLE = (datasets.c.owner == sa.bindparam("owner"), datasets.c.unfinished_since.is_(None))
_SELECT = sa.select(datasets).where(*_VISIBLE, datasets.c.id == sa.bindparam("id"))
_DESCRIPTION = sa.select(datasets.c.description).where(datasets.c.id == sa.bindparam("id"))
_USED = sa.exists().where(jobs.c.dataset_id == datasets.c.id)


def _describe(field: pa.Field, column: pa.ChunkedArray) -> dict[str, object]:
    described = {"name": field.name, "type": _COLUMN_TYPES[field.type.id], "missing": column.null_count}
    if pa.types.is_dictionary(field.type):
        described["categories"] = "ordered" if field.type.ordered else "unordered"
    if flaw := flaw_of(field):
        described["unusable"] = flaw
    return described


class NewDataset:
    """A table in its stored form, not yet written."""

    def __init__(
        self,
        owner: str,
        table: pa.Table,
        *,
        inline: bool,
        name: str | None = None,
        warnings: Sequence[Notice] = (),
    ) -> None:
        self.id = new_id()
        self.content = table_to_bytes(stored := packed(table))
        columns = [
            _describe(field, column) for field, column in zip(table.schema, table.columns, strict=True)
        ]
        description = {
            "name": name,
            "columns": columns,
            "warnings": [notice.model_dump() for notice in warnings],
            "unpacked_bytes": unpacked_bytes(stored),
        }
        self._row = {
            "id": self.id,
            "owner": owner,
            "inline": inline,
            "n_rows": table.num_rows,
            "arrow_schema": table.schema.serialize().to_pybytes(),
            "description": orjson.dumps(description),
        }

    @contextmanager
    def transaction(self, db: Database) -> Iterator[sa.Connection]:
        """Write the dataset, and yield the transaction whose commit makes it visible.

        Most of a large one goes ahead in short transactions, so that other writers get their turns.
        """
        *early, last = batches(self.id, {"table": self.content})
        if not early:
            with db.transaction() as connection:
                connection.execute(_INSERT, self._row)
                DATASET_CHUNKS.write(connection, last)
                yield connection
            return
        this = datasets.c.id == self.id
        try:
            with db.connect() as connection:
                connection.execute(_INSERT.values(unfinished_since=Now()), self._row)
            for batch in early:
                with db.transaction() as connection:
                    connection.execute(datasets.update().where(this).values(unfinished_since=Now()))
                    DATASET_CHUNKS.write(connection, batch)
            with db.transaction() as connection:
                DATASET_CHUNKS.write(connection, last)
                connection.execute(datasets.update().where(this).values(unfinished_since=None))
                yield connection
        except Exception:
            # If this fails too, the sweeper removes it later.
            with suppress(ServiceError), db.connect() as connection:
                connection.execute(datasets.delete().where(this, datasets.c.unfinished_since.is_not(None)))
            raise


def store_dataset(
    db: Database,
    owner: str,
    table: pa.Table,
    *,
    inline: bool,
    name: str | None = None,
    warnings: Sequence[Notice] = (),
    idempotency: Idempotency | None = None,
) -> Dataset:
    """With a key that was used before, the answer is the dataset that it made."""
    if idempotency and (first := _first_with_key(db, owner, idempotency)):
        return first
    new = NewDataset(owner, table, inline=inline, name=name, warnings=warnings)
    try:
        with new.transaction(db) as connection:
            if idempotency:
                marks = {"idempotency_key": idempotency.key, "request_digest": idempotency.request_digest}
                connection.execute(datasets.update().where(datasets.c.id == new.id).values(marks))
            return _described(_find(connection, owner, new.id))
    except sa.exc.IntegrityError:
        if idempotency and (first := _first_with_key(db, owner, idempotency)):  # sent twice at once
            return first
        raise


def _first_with_key(db: Database, owner: str, idempotency: Idempotency) -> Dataset | None:
    query = sa.select(datasets).where(*_VISIBLE, datasets.c.idempotency_key == idempotency.key)
    with db.connect() as connection:
        row = connection.execute(query, {"owner": owner}).first()
    if row and row.request_digest != idempotency.request_digest:
        raise Invalid(
            f"This Idempotency-Key was first used for a different upload, which made dataset {row.id}. "
            "Use a new key for a new upload."
        )
    return _described(row) if row else None


def get_dataset(db: Database, owner: str, dataset_id: str) -> Dataset:
    with db.connect() as connection:
        return _described(_find(connection, owner, dataset_id))


def get_shape(db: Database, owner: str, dataset_id: str) -> Shape:
    with db.connect() as connection:
        row = _find(connection, owner, dataset_id)
    return Shape(_schema_of(row), row.n_rows)


def load_table(db: Database, dataset_id: str) -> pa.Table:
    """For an id that was taken from a job, whose owner has been checked. With the upload's warnings."""
    with db.connect() as connection:
        table = table_from_bytes(DATASET_CHUNKS.read(connection, dataset_id, "table"))
        description = connection.scalar(_DESCRIPTION, {"id": dataset_id})
    if description is None:
        raise NotFound("It was deleted while it was being read.")
    return with_notices(
        unpacked(table), [Notice(**notice) for notice in orjson.loads(description)["warnings"]]
    )


def open_table(db: Database, owner: str, dataset_id: str) -> UnreadTable:
    """For a look at the values that holds few of them at a time."""
    with db.connect() as connection:
        row = _find(connection, owner, dataset_id)
        length = DATASET_CHUNKS.length(connection, dataset_id, "table")
    return UnreadTable(
        _schema_of(row),
        row.n_rows,
        length + orjson.loads(row.description).get("unpacked_bytes", 0),
        lambda: map(unpacked, table_in_pieces(db, DATASET_CHUNKS, dataset_id, "table")),
    )


def list_datasets(
    db: Database, owner: str, limit: int, cursor: str | None
) -> tuple[list[Dataset], str | None]:
    """A page, newest first, and the cursor of the next."""
    query = sa.select(datasets).where(*_VISIBLE).order_by(datasets.c.id.desc()).limit(limit + 1)
    if cursor is not None:
        query = query.where(datasets.c.id < cursor)
    with db.connect() as connection:
        rows = connection.execute(query, {"owner": owner}).all()
    return [_described(row) for row in rows[:limit]], rows[limit - 1].id if len(rows) > limit else None


def delete_dataset(db: Database, owner: str, dataset_id: str) -> None:
    using = jobs.c.dataset_id == dataset_id
    with db.transaction() as connection:
        _find(connection, owner, dataset_id)
        _lock(connection, [dataset_id])
        needing = sa.select(jobs.c.kind, jobs.c.id).where(
            using, (jobs.c.kind == Kind.FIT) | jobs.c.status.in_(UNFINISHED)
        )
        if job := connection.execute(needing.limit(1)).first():
            raise Conflict(f"The {job.kind} {job.id} uses this dataset. Delete that first.")
        connection.execute(jobs.update().where(using).values(dataset_id=None))
        connection.execute(datasets.delete().where(datasets.c.id == dataset_id))


def delete_unused_inline(connection: sa.Connection, dataset_ids: Collection[str]) -> None:
    """Call in the transaction that deleted jobs which used these datasets."""
    # Unlocked, two transactions that each delete one of the last two jobs would both keep the data.
    _lock(connection, dataset_ids)
    connection.execute(datasets.delete().where(datasets.c.id.in_(dataset_ids), datasets.c.inline, ~_USED))


def delete_abandoned(db: Database) -> None:
    """Delete datasets whose writer died, and temporary uploads that no job came to use."""
    abandoned = sa.or_(
        datasets.c.unfinished_since < Now() - _WRITER_GONE_SECONDS,
        sa.and_(datasets.c.inline, datasets.c.created_at < Now() - _UNCLAIMED_SECONDS, ~_USED),
    )
    with db.connect() as connection:
        for dataset_id in connection.scalars(sa.select(datasets.c.id).where(abandoned)).all():
            with suppress(sa.exc.IntegrityError):  # A job has named it this instant.
                connection.execute(datasets.delete().where(datasets.c.id == dataset_id, abandoned))


def _lock(connection: sa.Connection, dataset_ids: Collection[str]) -> None:
    wanted = sa.select(datasets.c.id).where(datasets.c.id.in_(dataset_ids)).order_by(datasets.c.id)
    connection.execute(wanted.with_for_update()).all()


def _find(connection: sa.Connection, owner: str, dataset_id: str) -> sa.Row[Any]:
    row = (
        ID_PATTERN.fullmatch(dataset_id)
        and connection.execute(_SELECT, {"owner": owner, "id": dataset_id}).first()
    )
    if not row:
        raise NotFound(f"There is no dataset {dataset_id[:64]!r}. It may have been deleted.")
    return row


def _schema_of(row: sa.Row[Any]) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(row.arrow_schema))


def _described(row: sa.Row[Any]) -> Dataset:
    created_at = datetime.fromtimestamp(row.created_at, UTC)
    return Dataset(
        id=row.id, created_at=created_at, inline=row.inline, rows=row.n_rows, **orjson.loads(row.description)
    )
