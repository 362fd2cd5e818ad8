"""Reading a file as the service does, without the service."""

import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xlsxwriter

from postfit_api.uploads.memory import Reservation
from postfit_api.uploads.options import ReadOptions
from postfit_api.uploads.reading import read_table
from postfit_api.uploads.upload import Upload
from postfit_core.chunks import table_from_bytes, table_to_bytes
from postfit_core.limits import ServiceLimits
from postfit_core.problems import Invalid
from postfit_engine.design.build import learn_design
from postfit_engine.design.table_notes import flaw_of, notices_of, with_notices
from postfit_engine.limits import Limits
from postfit_engine.spec.model import ModelSpec

DEFAULT_LIMITS = ServiceLimits()


def upload(content, limits=None, **options):
    """The table as a job gets it from storage."""
    limits = DEFAULT_LIMITS.model_copy(update=limits)
    with Reservation(limits) as memory:
        reading = Upload(ReadOptions(**options), limits, memory)
        table = read_table(content.encode() if isinstance(content, str) else content, reading)
    return with_notices(table_from_bytes(table_to_bytes(table)), reading.notices)


def values_of(table):
    """Raises the refusal that a model of all the columns would get."""
    for flaw in filter(None, map(flaw_of, table.schema)):
        raise Invalid(flaw)
    return {
        name: (pc.struct_field(column, "number") if pa.types.is_struct(column.type) else column).to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def learn(formula, table, **fields):
    return learn_design(ModelSpec(formula=formula, **fields), table, Limits())


def workbook(corner=(0, 0), then=None, **sheets):
    """`then` may do more to each sheet."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
            if then:
                then(book, sheet)
    return file.getvalue()


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", store_schema=False, **options)
    return file.getvalue()


def csv_of(cells, delimiter=","):
    return f"y{delimiter}g\n" + "".join(f"{row}{delimiter}{cell}\n" for row, cell in enumerate(cells))


def levels(table, variable="g"):
    return list(learn(f"y ~ 0 + {variable}", table)[0].factors[variable].levels)


def codes_of(table):
    return [notice.code for notice in notices_of(table)]
