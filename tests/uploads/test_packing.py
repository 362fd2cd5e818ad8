"""Large columns of numbers come back from storage exactly as they went in."""

import numpy as np
import pyarrow as pa
import pytest
from upload_tools import parquet

from harness.calls import fit
from postfit_core.chunks import table_from_bytes, table_to_bytes
from postfit_core.packing import packed, unpacked

ROWS = 40_000
NORMAL = np.random.default_rng(0).normal(size=ROWS)


@pytest.mark.parametrize(
    ("values", "last", "bytes_each"),
    [
        (NORMAL.round(6), None, 4),
        (NORMAL.round(0), 5, 4),
        (np.arange(ROWS), -(2**31), 4),
        (np.arange(ROWS), 2**31, 8),
        (np.arange(ROWS), 2**63 - 1, 8),
        (NORMAL, 1, 8),
        (NORMAL.round(2), 0.1 + 0.2, 8),
        (NORMAL.round(2), 1e300, 8),
        (NORMAL.round(2), np.inf, 8),
    ],
)
def test_no_value_and_no_note_changes(values, last, bytes_each):
    column = pa.array([*values.tolist(), last], pa.from_numpy_dtype(values.dtype))
    schema = pa.schema([pa.field("x", column.type, metadata={"a": "b"})], metadata={"c": "d"})
    table = pa.Table.from_arrays([column], schema=schema)
    stored = table_to_bytes(packed(table))
    assert len(stored) // ROWS == bytes_each
    assert unpacked(table_from_bytes(stored)).equals(table, check_metadata=True)


def test_a_fit_gets_the_numbers_that_were_sent(http):
    table = pa.table({"y": NORMAL.round(3), "g": np.arange(ROWS) % 2 / 4})
    dataset = http.post("/datasets", content=parquet(table)).json()
    result = fit(http, data=None, dataset_id=dataset["id"], formula="y ~ 0 + factor(g)")["result"]
    [_, second] = result["classical"]["coefficients"]
    assert (second["name"], second["estimate"]) == (
        "factor(g)[0.25]",
        pytest.approx(table["y"].to_numpy()[1::2].mean()),
    )
