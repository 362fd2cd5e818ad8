"""CSV and Parquet: a row for each draw, and a column for each parameter."""

import io
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from postfit_api.exports.download import Pieces
from postfit_core.fits import StoredFit
from postfit_engine.run import spans

INDEX = ("chain", "draw")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
BATCH_VALUES = 1_000_000
# Every column of every batch has a fixed cost, in time here and in a Parquet file's footer.
LEAST_BATCH_ROWS = 1000


def write_csv(fit: StoredFit, positions: Sequence[int]) -> Pieces:
    names = [fit.brief_model.names[position] for position in positions]
    # A spreadsheet runs a cell that starts like a formula, whether or not it is quoted.
    names = [f"'{name}" if name.lstrip(" ").startswith(FORMULA_STARTS) else name for name in names]
    return _write(fit, positions, names, pyarrow.csv.CSVWriter)


def write_parquet(fit: StoredFit, positions: Sequence[int]) -> Pieces:
    def writer(sink: io.BytesIO, schema: pa.Schema) -> Any:
        # Draws are noise, on which dictionaries and compression spend time and save nothing.
        return pyarrow.parquet.ParquetWriter(
            sink, schema, use_dictionary=INDEX, compression="none", write_statistics=False
        )

    return _write(fit, positions, [fit.brief_model.names[position] for position in positions], writer)


def _write(
    fit: StoredFit,
    positions: Sequence[int],
    names: list[str],
    open_writer: Callable[[io.BytesIO, pa.Schema], Any],
) -> Pieces:
    # As in a formula, a predictor whose name is taken keeps its backticks.
    parameters = [(f"`{name}`" if name in INDEX else name, pa.float64()) for name in names]
    schema = pa.schema([*((name, pa.int64()) for name in INDEX), *parameters])
    total, width = fit.chains * fit.draws_per_chain, len(positions)
    runs = spans(total, max(LEAST_BATCH_ROWS, BATCH_VALUES // width))
    sink = io.BytesIO()
    with tempfile.TemporaryFile() as file, open_writer(sink, schema) as writer:
        yield from _turn_on_disk(fit, positions, runs, file)
        file.seek(0)
        for rows in runs:
            index = np.divmod(np.arange(rows.start, rows.stop), fit.draws_per_chain)
            values = np.fromfile(file, count=width * (rows.stop - rows.start)).reshape(width, -1)
            writer.write_batch(pa.record_batch([*index, *values], schema=schema))
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def _turn_on_disk(fit: StoredFit, positions: Sequence[int], runs: list[slice], file: IO[bytes]) -> Pieces:
    """Draws are stored by parameter. This writes each run of them in turn, as parameters × rows."""
    done = 0
    for _, batch in fit.draws_in_batches(positions):
        flat = batch.reshape(len(batch), -1)
        for rows in runs:
            file.seek(flat.itemsize * (rows.start * len(positions) + done * (rows.stop - rows.start)))
            file.write(np.ascontiguousarray(flat[:, rows]).data)
        done += len(batch)
        yield b""
