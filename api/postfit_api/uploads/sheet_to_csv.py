"""A program that reads a workbook from standard input, and writes a line of JSON and then one sheet as CSV.

It runs apart from the service because the reader allocates the whole rectangle between a sheet's
corner cells, and aborts its process if that fails. Two cells far apart can claim gigabytes.
"""

import csv
import io
import json
import re
import resource
import sys
from contextlib import suppress
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)


def choose_sheet(workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet | None:
    """The one asked for, or else the only visible one that holds a table."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [sheet.name for sheet in worksheets if sheet.name == wanted]
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    filled = [sheet for sheet in sheets if sheet.height > 1]
    candidates = [sheet for sheet in filled if sheet.width > 1] or filled or sheets[:1]
    return candidates[0] if len(candidates) == 1 else None


def spell(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 1e15:
            return str(int(cell))
        digits = repr(cell)
        # 1.234 might be taken for a thousand, and 1.2340 cannot.
        return (digits + "0" if re.search(r"\.\d{3}$", digits) else digits).replace(".", decimal_mark)
    return cell.value if isinstance(cell, CellError) else str(cell)


def main(request: dict[str, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is in force already, or the system has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (request["memory"], request["memory"]))
    output = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
        sheet = choose_sheet(workbook, request["sheet"])
    except (CalamineError, OSError) as error:
        if "Cell limit" in str(error):
            raise MemoryError from error
        print(json.dumps({"error": str(error)}), file=output, flush=True)
        return
    print(json.dumps({"sheets": workbook.sheet_names, "read": sheet and sheet.name}), file=output)
    if sheet and sheet.start:
        writer, written = csv.writer(output), 0
        for row in sheet.iter_rows(preserve_errors=True):
            written += writer.writerow([spell(cell, request["decimal_mark"]) for cell in row])
            if written > request["most_bytes"]:
                break
    output.flush()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
