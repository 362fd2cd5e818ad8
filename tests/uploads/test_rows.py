"""No row of a file is lost or invented, however it was saved."""

import io
import struct
import zipfile

import numpy as np
import pytest
from upload_tools import codes_of, csv_of, learn, levels, upload, values_of, workbook

from postfit_core.problems import Invalid, UnsupportedMediaType
from postfit_engine.design.table_notes import with_empty_rows_restored
from postfit_engine.errors import ModelError


@pytest.mark.parametrize(
    "rows",
    [
        ["y,x,note", "1,1,dry", '2,2,"', '3,3,"', "4,4,wet"],
        ["note,y,x", "dry,1,1", '",2,2', '",3,3', "wet,4,4"],
        ["y,x,note", "1,1,dry", "2,2,wet", "3,3,wet", '4,4,"'],
        ["y,x,note", "1,a,dry", '2,","', "3,b,wet", "4,b,wet"],
        ["y,x,note", '1,1,"big', "2,2,dry", '3,3,5"', "4,4,wet"],
    ],
)
def test_a_stray_quote_swallows_no_rows(rows):
    content = "\n".join(rows) + "\n"
    with pytest.raises(Invalid, match=r"quote.*quotes=plain"):
        upload(content)
    assert values_of(upload(content, quotes="plain"))["y"] == [1, 2, 3, 4]


def test_an_address_over_two_lines_is_one_cell():
    assert values_of(upload('y,g\n1,"Flat 2\nLeeds, UK"\n2,b\n'))["g"] == ["Flat 2\nLeeds, UK", "b"]


@pytest.mark.parametrize("corner", [(0, 0), (3, 2)])
def test_a_cell_merged_down_belongs_to_each_row(corner):
    def merge(_, sheet):
        top, left = corner
        sheet.merge_range(top, left, top, left + 1, "Title")
        sheet.merge_range(top + 2, left + 1, top + 4, left + 1, "north")

    rows = [[], ["y", "g"], [1], [2], [3], [4, "south"], [5]]
    assert values_of(upload(workbook(corner, then=merge, Data=rows)))["g"] == [*["north"] * 3, "south", None]


def test_na_in_quotes_is_a_label_and_bare_it_is_missing():
    content = '"y","g","x"\n1,"NA",1\n2,"Europe",NA\n3,NA,"NA"\n'
    assert values_of(upload(content)) == {"y": [1, 2, 3], "g": ["NA", "Europe", None], "x": [1, None, None]}
    assert codes_of(upload(content)) == ["quoted_missing"]
    assert values_of(upload(content, missing=["NA"]))["g"] == [None, "Europe", None]
    assert values_of(upload(content.replace(",", "  ")))["g"] == ["NA", "Europe", None]
    assert values_of(upload('"y","g"\n"1","NA"\n"2","male"\n'))["g"] == [None, "male"]
    assert values_of(upload("y,g\n1,WI\n2,NA\n"))["g"] == ["WI", None]
    assert values_of(upload('"y","g"\n1,"EU"\n2,NA\n'))["g"] == ["EU", None]


@pytest.mark.parametrize(
    "content",
    [csv_of(["NA", "EU", "AS"]), workbook(Data=[["y", "g"], [0, "NA"], [1, "EU"], [2, "AS"]])],
    ids="cs",
)
def test_na_among_region_codes_needs_an_answer(content):
    with pytest.raises(ModelError, match="missing=NA"):
        learn("y ~ g", upload(content))
    assert levels(upload(content, missing=[""])) == ["AS", "EU", "NA"]
    assert levels(upload(content, missing=["NA"])) == ["AS", "EU"]


CASES = "a,1,2.5\nb,2,3.5\na,3,1.5\nb,5,4.2\n"


@pytest.mark.parametrize(
    ("summaries", "words"),
    [
        (",11,11.7\n", "sum"),
        (",,11.7\n,,\n", "sum"),
        ("All sites,11,11.7\n", "sum"),
        (",2.75,2.93\n", "average"),
        ("Average,3,3\n", "'Average'"),
        (",11,11.7\n,2.75,2.925\n", "skip_last=2"),
    ],
)
def test_a_summary_row_is_not_fitted(summaries, words):
    content, count = "g,x,y\n" + CASES + summaries, 1 + ("=2" in words)
    with pytest.raises(Invalid, match=words):
        upload(content)
    assert values_of(upload(content, skip_last=count))["x"] == [1, 2, 3, 5]
    assert upload(content, skip_last=0).num_rows == 4 + count


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,1\n2,2\n3,3\n",
        "x,y\n0,1\n0,0\n1,0\n0,0\n1,1\n",
        "x,y\n-1,2\n1,4\n0,3\n0,3\n",
        "g,x,y\n" + CASES + "a,11,11.7\n",
        "g,y\nAverage,1\nGood,5\nAverage,2\n",
    ],
)
def test_a_last_row_that_adds_up_by_chance_is_data(content):
    assert upload(content).num_rows == content.count("\n") - 1


@pytest.mark.parametrize("formula", ["=SUM(B2:B3)", "=SUBTOTAL(109,B2:B3)", "=AVERAGE($B$2:$B$3)"])
def test_a_summary_formula_is_found_without_its_value(formula):
    content = workbook(
        Data=[["x", "y", "sum"], [1, 2, "=SUM(A2:B2)"], [3, 5, "=SUM(B$2:B3)"], [None, formula]]
    )
    with pytest.raises(Invalid, match=r"Row 4.*skip_last"):
        upload(content)
    assert values_of(upload(content, skip_last=1))["y"] == [2, 5]


@pytest.mark.parametrize(
    ("content", "sent"),
    [
        ("x,z\n,\n1,2\n,\n\n3,4\n,\n", [None, 1, None, 3, None]),
        ("x\n1\n\n3\n\n", [1, None, 3, None]),
        ('x\n1\n""\n', [1, None]),
        (workbook(Data=[["x", "z"], [1, 2], [], [3, 4]]), [1, None, 3]),
    ],
    ids=["separators", "one column", "pandas", "sheet"],
)
def test_the_rows_that_were_sent_can_be_restored(content, sent):
    assert with_empty_rows_restored(upload(content))["x"].to_pylist() == sent


@pytest.mark.parametrize(
    "options", [{}, {"delimiter": ","}, {"delimiter": "\t"}, {"fmt": "%g"}, {"comments": "#"}]
)
def test_numpys_header(options):
    header = "made by a script\n" + options.get("delimiter", " ").join("yx")
    np.savetxt(file := io.BytesIO(), [[1.5, 2], [3, 4], [1, 7]], header=header, **options)
    assert values_of(upload(file.getvalue())) == {"y": [1.5, 3, 1], "x": [2, 4, 7]}


def test_a_first_column_may_be_called_hash():
    assert upload("# of cases,y\n1,2\n3,5\n").column_names == ["# of cases", "y"]
    assert upload("#,y\n1,2\n3,5\n").column_names == ["#", "y"]


def test_words_between_spaces():
    assert values_of(upload("y g\nyes drug\nno placebo\n")) == {"y": ["yes", "no"], "g": ["drug", "placebo"]}


def test_a_workbook_whose_timestamps_disagree():
    content = bytearray(workbook(Data=[["y", "x"], [1, 2]]))
    for member in zipfile.ZipFile(io.BytesIO(content)).infolist():
        struct.pack_into("<H", content, member.header_offset + 10, 0x5000)
    assert values_of(upload(bytes(content))) == {"y": [1], "x": [2]}


def test_a_table_far_down_a_sheet():
    assert values_of(upload(workbook((30_000, 3), Data=[["y", "x"], [1, 2]]))) == {"y": [1], "x": [2]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('// trial\n{"y": [1, 2]}', "comment in line 1"),
        ('/* trial,\n spring */ [{"y": 1}]', "comment in line 1"),
        ('{\n  // trial\n  "y": [1, 2]}', "comment in line 2"),
        ('```json\n{"y": [1, 2]}\n```', "code fence"),
    ],
)
def test_json_in_a_wrapping_gets_advice_about_json(content, words):
    with pytest.raises(Invalid, match=words):
        upload(content)


def test_a_header_merged_down():
    def merge(_, sheet):
        sheet.merge_range("A1:A2", "y")
        sheet.merge_range("B1:B2", "x")

    content = workbook(then=merge, Data=[[], [], [1, 2], [3, 5]])
    assert values_of(upload(content)) == {"y": [1, 3], "x": [2, 5]}


def test_a_summary_formula_above_its_cells():
    rows = [["x", "y"], ["=SUM(A3:A4)", "=SUM(B3:B4)"], [1, 2], [3, 5]]
    with pytest.raises(Invalid, match=r"Row 2.*below it.*skip_rows"):
        upload(workbook(Data=rows))
    assert values_of(upload(workbook(Data=rows), skip_rows=1))["y"] == [2, 5]
    assert values_of(upload(workbook(Data=[[None, "=SUM(B4:B5)"], [], rows[0], *rows[2:]])))["y"] == [2, 5]


def test_a_block_of_statistics_is_not_fitted():
    content = "g,x,y\n" + CASES + "Mean,2.8,2.9\nSD,1.7,1.2\nMin,1,1.5\nMax,5,4.2\nN,4,4\n"
    with pytest.raises(Invalid, match=r"'Mean'.*skip_last=5"):
        upload(content)
    assert upload("g,x,y\n" + CASES + "Max,5,4.2\n").num_rows == 5


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ('y,g\n1,"a" \n2,"b\nc"\n', ["a", "b\nc"]),
        (csv_of(["a" * 200_000, "b"]), ["a" * 200_000, "b"]),
        (workbook(Data=[["y", "g"], [1, "a\n2,b"], [2, "c"]]), ["a\n2,b", "c"]),
    ],
    ids=["space after a quote", "long cell", "sheet"],
)
def test_odd_cells_that_swallow_nothing_are_read(content, cells):
    assert values_of(upload(content))["g"] == cells


@pytest.mark.parametrize("header", ["y, x", "y,x"])
def test_numpys_header_with_commas_above_spaces(header):
    np.savetxt(file := io.BytesIO(), [[1.5, 2], [3, 4], [1, 7]], header=header)
    assert values_of(upload(file.getvalue())) == {"y": [1.5, 3, 1], "x": [2, 4, 7]}


def test_json_lines_of_one_row():
    assert values_of(upload('{"y": 1, "g": "a"}\n')) == {"y": [1], "g": ["a"]}


@pytest.mark.parametrize(
    ("last", "words"), [('{"y": 1, "y": 2}', "has the key"), ("[1]", "is not an object")]
)
def test_a_faulty_json_row_is_named_however_far_down(last, words):
    with pytest.raises(Invalid, match=f"Row 1201 of `data` {words}"):
        upload("[" + '{"y": 1},' * 1200 + last + "]")


@pytest.mark.parametrize(
    "content", ["y;x\n1;2\n3;5;\n4;1;\n", "y;x\n1;2;\n3;5;\n4;1;\n  \n", "y;x\n1;2\n \n3;5\n4;1"]
)
def test_spare_separators_and_lines_of_spaces_change_nothing(content):
    assert values_of(upload(content)) == {"y": [1, 3, 4], "x": [2, 5, 1]}


def test_a_binary_file_is_no_table():
    np.save(file := io.BytesIO(), np.arange(20))
    with pytest.raises(UnsupportedMediaType, match="not CSV"):
        upload(file.getvalue())


def test_a_sheets_note_of_several_lines_is_one_row_to_skip():
    content = workbook(Data=[["y", "g"], [1, "a"], [2, "b"], ['Source:\n"ours",\n2024'], ["Checked"]])
    assert values_of(upload(content, skip_last=2)) == {"y": [1, 2], "g": ["a", "b"]}
