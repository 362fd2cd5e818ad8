"""What a caller can say about a file, where the file itself does not settle it."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
_Text = Annotated[str, Field(max_length=1000)]


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    encoding: _Text | None = Field(None, description="Needed for others than UTF-8, UTF-16 and Windows-1252.")
    delimiter: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = Field(
        None, description="What separates the cells of a text file. `space` is any run of spaces and tabs."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark. The other one may then separate thousands."
    )
    sheet: _Text | None = Field(None, description="The sheet of a workbook, by name.")
    header_row: int | None = Field(
        None,
        ge=0,
        le=2**20,
        description="The row that holds the names, from 1. With 0 they are V1, V2 and so on.",
    )
    skip_rows: int | None = Field(
        None, ge=0, le=1000, description="Rows to leave out just below the header, such as one of units."
    )
    skip_last: int | None = Field(
        None, ge=0, le=1000, description="Lines to leave out at the end, such as totals or notes."
    )
    missing: list[_Text] | None = Field(
        None,
        max_length=100,
        description="Every spelling of a missing value, in quotes or not, besides an empty cell. "
        f"By default {', '.join(MISSING)}.",
    )
    quotes: Literal["enclose", "plain"] = Field(
        "enclose", description="`plain` reads a double quote as any other character, such as a ditto mark."
    )
    text: list[_Text] = Field([], max_length=1000, description="Columns to keep as text, whatever they hold.")
    date_format: _Text | None = Field(
        None, description="How dates that are not ISO are written, in strptime's notation: `%d/%m/%Y`."
    )
    row_names: Literal["auto", "keep", "drop"] = Field(
        "auto", description="An unnamed first column. `auto` drops it if its values are all different."
    )
    short_rows: Literal["refuse", "pad"] = Field(
        "refuse", description="`pad` reads the cells that a row lacks at its end as missing."
    )
    repeated_names: Literal["refuse", "number"] = Field(
        "refuse", description="`number` calls a second column `x` `x_2`."
    )
    letter_case: Literal["refuse", "keep", "merge"] = Field(
        "refuse", description="Levels that differ only in letter case. `merge` takes the commonest spelling."
    )

    @property
    def missing_values(self) -> Sequence[str]:
        return MISSING if self.missing is None else self.missing


REPEATABLE = ("missing", "text")  # the options that may be given several times
