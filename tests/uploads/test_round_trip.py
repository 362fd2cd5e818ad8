"""A table that a library writes in any format gives the design that its frame gives."""

import io
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from upload_tools import learn, upload

from postfit.client.tables import as_parquet

WORDS = [
    "a",
    "b c",
    "Zürich",
    "x,y",
    'say "hi"',
    "semi;colon",
    "pipe|d",
    "10%",
    "T",
    "東京",
    "it's",
    "#1",
    "-",
]
FORMULA = "y ~ x + count + word * truth + factor(dose) + days(day) + (1 | id)"


def random_columns(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([12, 40, 300]))

    def with_gaps(values):
        values = list(values)
        return values[:4] + [None if rng.random() < 0.04 else value for value in values[4:]]

    def some_of(values):
        return with_gaps(
            [*values[:2], *values[:2][::-1], *rng.permutation(np.resize(values, n - 4)).tolist()]
        )

    def measurements():
        scale = 10.0 ** rng.integers(-4, 7)
        return with_gaps((scale * rng.normal(size=n)).round(int(rng.choice([5, 6, 9]))).tolist())

    columns = {
        "y": measurements(),
        "x": measurements(),
        "count": with_gaps(rng.integers(-5, 10 ** rng.integers(1, 10), n).tolist()),
        "word": some_of(rng.choice(WORDS, 4, replace=False).tolist()),
        "truth": some_of([True, False]),
        "dose": some_of([0.1, 2.0, 0.25]),
        "day": [day and date.fromordinal(day) for day in some_of([738_000, 738_400, 739_001])],
        "id": some_of([f"{number:03}" for number in rng.choice(99, 5, replace=False)]),
    }
    return {name: columns[name] for name in rng.permutation(list(columns)).tolist()}


def written(write, **options):
    write(file := io.BytesIO(), **options)
    return file.getvalue()


def iso(frame):
    return frame.assign(day=frame["day"].map(date.isoformat, na_action="ignore"))


PANDAS = {
    "csv": lambda frame: frame.to_csv(),
    "csv, quoted text": lambda frame: frame.to_csv(index=False, quoting=2),
    "csv, all quoted": lambda frame: frame.to_csv(index=False, quoting=1, na_rep="NA"),
    "csv, European": lambda frame: frame.to_csv(index=False, sep=";", decimal=","),
    "tsv, UTF-16": lambda frame: written(frame.to_csv, index=False, sep="\t", encoding="utf-16"),
    "spaces": lambda frame: frame.to_csv(index=False, sep=" ", na_rep="NA"),
    "gzip": lambda frame: written(frame.to_csv, compression="gzip"),
    "parquet": lambda frame: frame.to_parquet(),
    "openpyxl": lambda frame: written(frame.to_excel, engine="openpyxl"),
    "xlsxwriter": lambda frame: written(frame.to_excel, engine="xlsxwriter", index=False, startrow=2),
    "json lines": lambda frame: iso(frame).to_json(orient="records", lines=True),
} | {
    f"json, {orient}": lambda frame, orient=orient: iso(frame).to_json(orient=orient)
    for orient in ("columns", "records", "index", "split", "table")
}
POLARS = {
    "csv": lambda frame: frame.write_csv(),
    "csv, European": lambda frame: frame.write_csv(separator=";", decimal_comma=True),
    "tsv": lambda frame: frame.write_csv(separator="\t", null_value="NA", quote_style="non_numeric"),
    "parquet": lambda frame: written(frame.write_parquet),
    "excel": lambda frame: written(frame.write_excel),
    "json": lambda frame: frame.write_json(),
    "json lines": lambda frame: frame.write_ndjson(),
}
WRITERS = {f"pandas {name}": (pd.DataFrame, write) for name, write in PANDAS.items()} | {
    f"polars {name}": (pl.DataFrame, write) for name, write in POLARS.items()
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_gives_the_design_of_its_frame(writer):
    make_frame, write = WRITERS[writer]
    for seed in range(4 if "xl" in writer or "excel" in writer else 15):
        frame = make_frame(random_columns(seed))
        _, expected = learn(FORMULA, upload(as_parquet(frame)))
        _, found = learn(FORMULA, upload(write(frame)))
        assert (found.columns, found.rows.tolist()) == (expected.columns, expected.rows.tolist()), seed
        # Sheets keep 16 digits.
        np.testing.assert_allclose(found.x, expected.x, rtol=1e-15, err_msg=f"seed {seed}")
        np.testing.assert_allclose(found.y, expected.y, rtol=1e-15, err_msg=f"seed {seed}")
        [ours], [theirs] = found.groups, expected.groups
        assert ours.grouping.levels == theirs.grouping.levels, seed
        np.testing.assert_array_equal(ours.grouping.index, theirs.grouping.index)
