"""What separates the cells of a text file, and the spaces that must go before a CSV reader can split it."""

import csv
import io
import re

from postfit_api.uploads.layout import Body, Row, classify
from postfit_api.uploads.options import DELIMITERS
from postfit_api.uploads.upload import Upload
from postfit_core.limits import MEGABYTE
from postfit_core.problems import Invalid

_SNIFFED_LINES, _SNIFFED_BYTES = 40, 32_000
_EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?[,;\t|]*[\r\n]')
_QUOTED = rb'("[^"\r\n]*")'
_SPARE_SPACES = re.compile(_QUOTED + rb"|(?<![^\r\n]) +| +(?![^ \r\n])")


def find_delimiter(content: bytes, upload: Upload) -> str:
    if upload.options.delimiter:
        return DELIMITERS[upload.options.delimiter]
    if hint := _EXCEL_HINT.match(content):
        return hint[1].decode()
    head = content[:_SNIFFED_BYTES].decode(errors="ignore").splitlines()
    if len(content) > _SNIFFED_BYTES and len(head) > 1:
        head.pop()  # cut short
    sample = "\n".join([line for line in head if line.strip()][:_SNIFFED_LINES])
    candidates = [mark for mark in ",;\t|" if mark in sample]
    if " " in sample and _could_be_aligned(sample, upload):
        candidates.append(" ")
    if len(candidates) < 2:
        return next(iter(candidates), ",")
    from clevercsv import Detector  # slow to import

    dialect = Detector().detect(sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def check_no_rival_delimiter(rows: list[Row], delimiter: str) -> None:
    names = {mark: name for name, mark in DELIMITERS.items()}
    for rival in ";\t|".replace(delimiter, ""):
        if len(rows) > 1 and all(any(rival in cell for cell in row.cells) for row in rows):
            raise Invalid(
                f"Every row holds both {delimiter!r} and {rival!r}, so either could separate the cells. "
                f"Pass delimiter={names[rival]} or delimiter={names[delimiter]}."
            )


def without_padding(content: bytes, delimiter: str) -> bytes:
    """Aligned text gets one space between cells, and a quote comes straight after its delimiter."""
    mark = delimiter.encode()
    if delimiter == " ":
        content, padding = content.replace(b"\t", b" "), _SPARE_SPACES
    elif b'"' in content and b" " in content and (b'  "' in content or mark + b' "' in content):
        padding = re.compile(_QUOTED + rb"|(?<=" + re.escape(mark) + rb') +(?=")')
    else:
        return content

    def trimmed(block: bytes) -> bytes:
        if delimiter == " " and b'"' not in block:  # several times quicker
            return b"\n".join(b" ".join(line.split()) for line in block.splitlines())
        return padding.sub(rb"\1", block)

    # Some lines at a time, since a substitution holds an object for each match.
    blocks = re.finditer(rb"(?s).{1,%d}[^\r\n]*" % MEGABYTE, content)
    return b"".join(trimmed(block[0]) for block in blocks)


def _could_be_aligned(sample: str, upload: Upload) -> bool:
    """Spaces also stand inside values, as in New York, so they must show that they separate."""
    if len(re.findall(r"(?m)^.*[;|]", sample)) > sample.count("\n") / 2:
        return False
    lines = io.StringIO(without_padding(sample.encode(), " ").decode())
    rows = classify(list(enumerate(csv.reader(lines, delimiter=" "), 1)), upload.options.missing_values)
    if not rows or (body := Body(rows)).width < 2:
        return False
    is_even = [len(row.cells) == body.width for row in rows]
    if sum(is_even) < len(rows) / 3:
        return False
    is_plain = all(is_even) and not {",", "\t"} & set(sample)
    return bool(is_plain or body.numeric or '" "' in sample or "  " in sample)
