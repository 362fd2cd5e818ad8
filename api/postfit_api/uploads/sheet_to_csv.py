"""A program that reads a workbook from standard input, and writes one sheet as CSV and then a line of JSON.

It runs apart from the service because the reader allocates the whole rectangle between a sheet's
corner cells, and aborts its process if that fails. Two cells far apart can claim gigabytes.
"""

import csv
import io
import re
import resource
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import time, timedelta
from typing import Any
from xml.etree import ElementTree

import orjson
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

# A cell whose formula summarises its own column, as =SUM(B2:B13) in B14, or that totals an Excel table.
_SUMMARY = re.compile(
    rb'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"[^>]*><f[^>]*>(?P<function>SUM|AVERAGE|MEDIAN|SUBTOTAL)\((\d+,)?'
    rb"(\$?(?P=column)\$?\d+:\$?(?P=column)\$?(?P<last>\d+)|(?<=,)\w*\[[^\]]*\])\)</f>"
)
_MAY_BE_THOUSANDS = re.compile(r"\d[.,]\d{3}")


def unpacked(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repacked(parts: dict[str, bytes]) -> bytes:
    """The reader refuses an archive whose two records of a timestamp differ, which Excel opens."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return file.getvalue()


def choose_sheet(workbook: CalamineWorkbook, wanted: str | None, has_merges: bool) -> CalamineSheet | None:
    """The one asked for, or else the only visible one that holds a table."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [sheet.name for sheet in worksheets if sheet.name == wanted]
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    filled = [sheet for sheet in sheets if sheet.height > 1]
    candidates = [sheet for sheet in filled if sheet.width > 1] or filled or sheets[:1]
    return candidates[0] if len(candidates) == 1 else None


def summaries(parts: dict[str, bytes], sheet: str) -> dict[str, tuple[int, str]]:
    """The row and function of the first summary of cells "above" it, and of the first of cells "below".

    The reader gives values alone, and a formula that was never calculated has none.
    """
    found: dict[str, tuple[int, str]] = {}
    with suppress(KeyError, StopIteration, ElementTree.ParseError):  # not laid out as Excel does
        sheets = ElementTree.fromstring(parts["xl/workbook.xml"]).iterfind(".//{*}sheet")
        entry = next(entry for entry in sheets if entry.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        links = ElementTree.fromstring(parts["xl/_rels/workbook.xml.rels"])
        target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
        xml = parts[target[1:] if target.startswith("/") else f"xl/{target}"]
        for cell in _SUMMARY.finditer(xml if b"</f>" in xml else b""):
            side = "above" if int(cell["last"] or 0) < int(cell["row"]) else "below"
            found.setdefault(side, (int(cell["row"]), cell["function"].decode()))
    return found


def filled_rows(sheet: CalamineSheet, has_merges: bool) -> Iterator[list[Any]]:
    """A cell that is merged down several rows belongs to each of them."""
    assert sheet.start is not None
    starting = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        starting[top].append((left - sheet.start[1], bottom))
    spanning: dict[int, tuple[Any, int]] = {}  # by column: the value, and its last row
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for number, row in enumerate(rows):
        spanning = {column: merge for column, merge in spanning.items() if merge[1] >= number}
        for column, bottom in starting.pop(number, ()):
            if 0 <= column < len(row):
                spanning[column] = row[column], bottom
        for column, (value, _) in spanning.items():
            row[column] = value
        yield row


def spell(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 1e15:
            return str(int(cell))
        return repr(cell).replace(".", decimal_mark)
    # To a sheet, a time of day is a duration under a day.
    if isinstance(cell, time):
        return f"0 days {cell}"
    if isinstance(cell, timedelta):
        return f"{cell.days} days {cell - timedelta(cell.days)}"
    return cell.value if isinstance(cell, CellError) else str(cell)


def write_csv(sheet: CalamineSheet, has_merges: bool, request: dict[str, Any]) -> list[int]:
    """Returns the columns with a text cell whose mark may separate thousands."""
    writer, written, doubted = csv.writer(sys.stdout), 0, set[int]()
    for row in filled_rows(sheet, has_merges) if sheet.start else ():
        cells = [spell(cell, request["decimal_mark"]) for cell in row]
        doubted.update(
            i for i, cell in enumerate(row) if isinstance(cell, str) and _MAY_BE_THOUSANDS.search(cell)
        )
        line_length = writer.writerow(cells)
        written += line_length if "".join(cells).isascii() else len(",".join(cells).encode())
        if written > request["most_bytes"]:
            break
    return list(doubted)


def convert(content: bytes, request: dict[str, Any]) -> dict[str, object]:
    try:
        parts = unpacked(content) if content.startswith(b"PK") else {}  # the older xls format is not packed
        has_merges = "content.xml" not in parts  # the reader cannot list those of OpenDocument
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(repacked(parts) if parts else content))
        sheet = choose_sheet(workbook, request["sheet"], has_merges)
    except (CalamineError, OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        if "Cell limit" in str(error):
            raise MemoryError from error
        return {"error": str(error)}
    if sheet is None:
        return {"sheets": workbook.sheet_names, "read": None}
    return {
        "sheets": workbook.sheet_names,
        "read": sheet.name,
        "summaries": summaries(parts, sheet.name),
        "doubted_columns": write_csv(sheet, has_merges, request),
    }


def main(request: dict[str, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is in force already, or the system has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (request["memory"], request["memory"]))
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
    print(orjson.dumps(convert(sys.stdin.buffer.read(), request)).decode(), end="", flush=True)


if __name__ == "__main__":
    main(orjson.loads(sys.argv[1]))
