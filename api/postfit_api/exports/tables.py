"""CSV and Parquet: a row for each draw, and a column for each parameter."""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from postfit_core.fits import StoredFit
from postfit_engine.arrays import Floats

INDEX = ("chain", "draw")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
BATCH_VALUES = 1_000_000
# Every column of every batch has a fixed cost, in time here and in a Parquet file's footer.
LEAST_BATCH_ROWS = 1000


def write_csv(fit: StoredFit, positions: Sequence[int]) -> Iterator[bytes]:
    names = [fit.model.names[position] for position in positions]
    # A spreadsheet runs a cell that starts like a formula, whether or not it is quoted.
    names = [f"'{name}" if name.lstrip(" ").startswith(FORMULA_STARTS) else name for name in names]
    return _write(fit, positions, names, pyarrow.csv.CSVWriter)


def write_parquet(fit: StoredFit, positions: Sequence[int]) -> Iterator[bytes]:
    def writer(sink: io.BytesIO, schema: pa.Schema) -> Any:
        # Draws are noise, on which dictionaries and compression spend time and save nothing.
        return pyarrow.parquet.ParquetWriter(
            sink, schema, use_dictionary=INDEX, compression="none", write_statistics=False
        )

    return _write(fit, positions, [fit.model.names[position] for position in positions], writer)


def _write(
    fit: StoredFit,
    positions: Sequence[int],
    names: list[str],
    open_writer: Callable[[io.BytesIO, pa.Schema], Any],
) -> Iterator[bytes]:
    # As in a formula, a predictor whose name is taken keeps its backticks.
    parameters = [(f"`{name}`" if name in INDEX else name, pa.float64()) for name in names]
    schema = pa.schema([*((name, pa.int64()) for name in INDEX), *parameters])
    sink = io.BytesIO()
    with open_writer(sink, schema) as writer:
        for rows, values in _by_draw(fit, positions):
            index = np.divmod(np.arange(rows.start, rows.stop), fit.draws_per_chain)
            writer.write_batch(pa.record_batch([*index, *values], schema=schema))
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def _by_draw(fit: StoredFit, positions: Sequence[int]) -> Iterator[tuple[range, Floats]]:
    """Runs of draws, as parameters × rows. Draws are stored by parameter, so they are turned on disk."""
    total, width = fit.chains * fit.draws_per_chain, len(positions)
    step = max(LEAST_BATCH_ROWS, BATCH_VALUES // width)
    runs = [range(start, min(start + step, total)) for start in range(0, total, step)]
    with tempfile.TemporaryFile() as file:
        done = 0
        for _, batch in fit.draws_in_batches(positions):
            flat = batch.reshape(len(batch), total)
            for rows in runs:
                file.seek(flat.itemsize * (rows.start * width + done * len(rows)))
                file.write(np.ascontiguousarray(flat[:, rows.start : rows.stop]).data)
            done += len(batch)
        file.seek(0)
        for rows in runs:
            yield rows, np.fromfile(file, count=width * len(rows)).reshape(width, len(rows))
