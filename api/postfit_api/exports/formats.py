"""Every format that draws come in."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import orjson

from postfit_api.exports.download import Pieces
from postfit_api.exports.tables import write_csv, write_parquet
from postfit_core.fits import StoredFit

FormatName = Literal["json", "csv", "parquet", "netcdf"]


class Format(NamedTuple):
    write: Callable[[StoredFit, Sequence[int]], Pieces]
    media_type: str
    suffix: str  # of the file that a browser saves


def _write_json(fit: StoredFit, positions: Sequence[int]) -> Pieces:
    opening = b'{"draws":{'
    for batch, draws in fit.draws_in_batches(positions):
        by_name = {
            fit.brief_model.names[position]: chains for position, chains in zip(batch, draws, strict=True)
        }
        yield opening + orjson.dumps(by_name, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        opening = b","
    yield b"}}"


def _write_netcdf(fit: StoredFit, positions: Sequence[int]) -> Pieces:
    from postfit_api.exports.netcdf import write_netcdf  # HDF5 would slow every start

    return write_netcdf(fit, positions)


FORMATS: dict[FormatName, Format] = {
    "json": Format(_write_json, "application/json", "json"),
    "csv": Format(write_csv, "text/csv", "csv"),
    "parquet": Format(write_parquet, "application/vnd.apache.parquet", "parquet"),
    "netcdf": Format(_write_netcdf, "application/x-netcdf", "nc"),
}
