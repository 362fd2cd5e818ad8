"""Delimited text as people save it: the same table as a clean file, or a message with the way out."""

import gzip
import random
from datetime import date, datetime

import pytest
from upload_tools import upload, values_of

from postfit_core.problems import Invalid, ServiceError, TooLarge, UnsupportedMediaType
from postfit_engine.design.table_notes import notices_of

CLEAN = "y,n,site,ok\n1.5,3,Zürich,TRUE\n-2.25,12,Besançon,FALSE\n0.125,,Zürich,TRUE\n4.0,7,Køge,FALSE\n"
TABLE = {
    "y": [1.5, -2.25, 0.125, 4.0],
    "n": [3, 12, None, 7],
    "site": ["Zürich", "Besançon", "Zürich", "Køge"],
    "ok": [True, False, True, False],
}
LINES = CLEAN.splitlines()
WITH_NA = CLEAN.replace(",,", ",NA,")


def read_with_notices(content, limits=None, **options):
    table = upload(content, limits, **options)
    return values_of(table), {notice.code: notice.detail for notice in notices_of(table)}


def read(content, **options):
    return read_with_notices(content, **options)[0]


def each_line(change, text=CLEAN):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


SAME_TABLE = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "combining accents": CLEAN.replace("ü", "u\u0308", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas with tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": each_line(lambda _, line: '"' + line.replace(",", '";"') + '"')
    .replace(".", ",")
    .replace(";", ","),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Growth study\n\n" + CLEAN,
    "title without a gap": "Growth study, spring\n" + CLEAN,
    "padded title": "Growth study,,,\nRows,4,,\n,,,\n" + CLEAN,
    "title as wide as the table": "Growth, of plants, in spring, by site\n\n" + CLEAN,
    "empty rows": "\n".join([LINES[0], "", LINES[1], ",,,", "  ", *LINES[2:], ",,,", ",,", ""]),
    "spaces around values": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("Køge", '"Køge"'),
    "NA": WITH_NA,
    "lower-case truth": CLEAN.replace("TRUE", "true").replace("FALSE", "False"),
    "typographic minus": CLEAN.replace("-", "−"),
    "separator after each row": each_line(lambda _, line: line + ","),
    "separator after the data rows": each_line(lambda i, line: line + "," * (i > 0)),
    "separator after the header": each_line(lambda i, line: line + "," * (i == 0)),
    "write.csv": each_line(lambda i, line: f'"{i or ""}",{line}'),
    "write.table": each_line(lambda i, line: (f'"{i}" ' if i else "") + line.replace(",", " "), WITH_NA),
    "aligned": each_line(lambda _, line: "".join(cell.rjust(10) for cell in line.split(",")), WITH_NA),
    "aligned, with decimal commas": WITH_NA.replace(",", "   ").replace(".", ","),
    "files joined end to end": "\n".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_a_file_as_saved_reads_like_a_clean_one(variant):
    table = read(SAME_TABLE[variant])
    assert table == TABLE
    assert [type(column[0]) for column in table.values()] == [float, int, str, bool]


@pytest.mark.parametrize(
    ("content", "words", "options", "settled"),
    [
        ('x,y\n"1,234",1\n"2,500",2\n', ["'1,234'", "decimal="], {"decimal": "point"}, {"x": [1234, 2500]}),
        ('x,y\n"1,234",1.5\n7,2\n', ["'1,234'", "decimal="], {"decimal": "comma"}, {"x": [1.234, 7]}),
        ("x;y\n1.234;1\n2.500;2\n", ["'1.234'", "decimal="], {"decimal": "point"}, {"x": [1.234, 2.5]}),
        ("x;y\n1.234;1,5\n7;2\n", ["'1.234'", "decimal="], {"decimal": "comma"}, {"x": [1234, 7]}),
        ("x,y,x\n1,2,3\n", ["'x'", "repeated_names"], {"repeated_names": "number"}, {"x": [1], "x_2": [3]}),
        ("x,y\n1,2\n3\n5,6\n7,8\n", ["Row 3", "short_rows"], {"short_rows": "pad"}, {"y": [2, None, 6, 8]}),
        ("x,y\n1,2\n3,4\n5,6\nSource: us\n", ["Row 5", "skip_last"], {"skip_last": 1}, {"x": [1, 3, 5]}),
        ("g,y\na,2\nb,4\nTotal,6\n", ["'Total'", "skip_last"], {"skip_last": 1}, {"y": [2, 4]}),
        ("g,y\nM,1\nm,2\nM,3\n", ["'M'", "'m'", "letter_case"], {"letter_case": "merge"}, {"g": ["M"] * 3}),
        ("g,y\nM,1\nm,2\n", ["row 2", "letter_case"], {"letter_case": "keep"}, {"g": ["M", "m"]}),
        ("x,y\nkg,cm\n1,2\n3,4\n", ["Row 2", "skip_rows"], {"skip_rows": 1}, {"x": [1, 3]}),
        ("1,2\n3,4\n", ["header_row=0"], {"header_row": 0}, {"V1": [1, 3]}),
        ("g,2019\na,4\nb,5\n", ["header_row=1"], {"header_row": 1}, {"2019": [4, 5]}),
        ("y\n1,5\n2,5\n", ["Row 2", "delimiter"], {"delimiter": "semicolon"}, {"y": [1.5, 2.5]}),
        (
            "a, kg;b, cm\n1,5;2,5\n2,25;1,5\n",
            ["delimiter="],
            {"delimiter": "semicolon"},
            {"a, kg": [1.5, 2.25]},
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(content, words, options, settled):
    with pytest.raises(Invalid) as refusal:
        read(content)
    assert [word for word in words if word not in str(refusal.value)] == []
    assert read(content, **options).items() >= settled.items()


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x,y\n1.234,1\n2.500,2\n", {}, {"x": [1.234, 2.5]}),
        ("x;y\n1,234;0,5\n2,500;2\n", {}, {"x": [1.234, 2.5]}),
        ('x,y\n"1,234.5",1\n"2,000",2\n', {}, {"x": [1234.5, 2000]}),
        ("x;y\n1.234,5;1\n2 000;2\n", {}, {"x": [1234.5, 2000]}),
        ("zip,y\n02139,1\n10001,2\n", {}, {"zip": ["02139", "10001"]}),
        ("id,y\n9007199254740993,1\n2,2\n", {}, {"id": [9007199254740993, 2]}),
        ("id,y\n123456789012345678901,1\n2,2\n", {}, {"id": ["123456789012345678901", "2"]}),
        ("id,y\n1,1\n2,2\n", {"text": ["id"]}, {"id": ["1", "2"]}),
        ("sex,y\nF,1\nF,2\n", {}, {"sex": ["F", "F"]}),
        ("land,y\nNA,1\nZA,-99\n", {"missing": ["-99"]}, {"land": ["NA", "ZA"], "y": [1, None]}),
        ("x\n1\nNA\n3\n", {}, {"x": [1, None, 3]}),
        ("x\n1\n\n3\n\n", {}, {"x": [1, None, 3]}),
        ("x,y\n1,2\n,\nNA,NA\n3,4\n", {}, {"x": [1, None, 3]}),
        ("x,y\n1,2\n,\n,\n3,4\n", {}, {"x": [1, 3]}),
        ("x,y\n1, -99\n-99.0,2\n", {"missing": ["-99"]}, {"x": [1, None], "y": [None, 2]}),
        ("city\nNew York\nSan José\n", {}, {"city": ["New York", "San José"]}),
        ('"a" "b"\n"r1" "x" "u"\n"r2" "y" "v"\n"r3" "x" "v"\n', {}, {"a": ["x", "y", "x"]}),
        ('note,y\n"two\nlines",1\n"a ""b""",2\n', {}, {"note": ["two\nlines", 'a "b"']}),
        ("d,y\n2024-02-29,1\n,2\n", {}, {"d": [date(2024, 2, 29), None]}),
        ("d,y\n2024-01-01T12:00:00+02:00,1\n", {}, {"d": [datetime(2024, 1, 1, 10)]}),
        ("d,y\n01/02/2024,1\n", {}, {"d": ["01/02/2024"]}),
        ("d,y\n01/02/2024,1\n", {"date_format": "%d/%m/%Y"}, {"d": [date(2024, 2, 1)]}),
        ("d,y\n31/02/2024,1\n", {"date_format": "%d/%m/%Y"}, {"d": ["31/02/2024"]}),
        (",y\na,1\nb,2\n", {"row_names": "keep"}, {"V1": ["a", "b"]}),
        (",y\na,1\na,2\n", {}, {"V1": ["a", "a"]}),
        ("g,y\nÅÄÖ,1\n".encode("cp1252"), {}, {"g": ["ÅÄÖ"]}),
        ("г,y\nТверь,1\n".encode("cp1251"), {"encoding": "cp1251"}, {"г": ["Тверь"]}),
    ],
)
def test_cells_keep_their_meaning(content, options, expected):
    assert read(content, **options).items() >= expected.items()


@pytest.mark.parametrize(
    ("variant", "code"),
    [
        ("title", "title_skipped"),
        ("write.csv", "row_names"),
        ("empty rows", "empty_rows"),
        ("Windows-1252", "encoding"),
        ("files joined end to end", "header_repeated"),
    ],
)
def test_what_is_left_out_or_assumed_is_reported(variant, code):
    assert list(read_with_notices(SAME_TABLE[variant])[1]) == [code]


LONG = "x;y;g\n" + "0,5;2;a\n1,5;2;a\n" * 500


def test_rows_past_the_sample_count_too():
    table, notices = read_with_notices(LONG + "oops;2,5;é\n")
    assert (table["x"][-2:], table["y"][-2:]) == (["1,5", "oops"], [2, 2.5])
    assert "'oops' in row 1001" in notices["numbers_as_text"]
    assert read(LONG.encode() + "1;2;é\n".encode("cp1252"))["g"][-1] == "é"
    with pytest.raises(Invalid, match=r"'1\.234'"):
        read("x;y\n" + "1;2\n" * 1000 + "1;1.234\n")


@pytest.mark.parametrize(
    ("content", "error", "words"),
    [
        ("", ServiceError, "empty"),
        ("x,y\n", Invalid, "no rows"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", Invalid, "Row 3"),
        ('y,g\n1,a\n2,"b\n3,c\n4,d\n', Invalid, "Line 3 .* quote"),
        ("y,g\n1,a\n2,b\0\n", Invalid, "Line 3 .* NUL"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), UnsupportedMediaType, "not CSV"),
        (gzip.compress(CLEAN.encode())[:-9], Invalid, "cut short"),
    ],
)
def test_a_broken_file_names_its_fault(content, error, words):
    with pytest.raises(error, match=words):
        read(content)


@pytest.mark.parametrize(
    ("content", "limits"),
    [
        (CLEAN, {"dataset_columns": 3}),
        (CLEAN, {"dataset_cells": 15}),
        (SAME_TABLE["aligned"], {"dataset_cells": 15}),
        (gzip.compress(LONG.encode()), {"body_bytes": 1000}),
    ],
)
def test_limits_hold_once_unpacked(content, limits):
    with pytest.raises(TooLarge, match=next(iter(limits)).upper()):
        read(content, limits=limits)


def test_mangled_files_are_read_or_refused():
    rng = random.Random(1)
    sources = [text.encode() if isinstance(text, str) else text for text in SAME_TABLE.values()]
    outcomes = set()
    for _ in range(400):
        content = bytearray(rng.choice(sources))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 5, 60])] = bytes(rng.choices(b',;"\n\r\t .-1a\xff\\', k=2))
        try:
            outcomes.add(bool(read(bytes(content))))
        except ServiceError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
