"""Results as Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.machine import note


@dataclass(frozen=True)
class Options:
    only: Sequence[str]
    postfit_only: bool
    patience: float | None

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only


@dataclass
class Table:
    header: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)

    def add(self, *cells: str) -> None:
        note(f"  {' · '.join(cells)}")
        self.rows.append(cells)

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
        return "\n".join(f"| {' | '.join(line)} |" for line in escaped) if self.rows else ""


def number(value: float) -> str:
    """Three digits, which is more than repeats agree on."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1000 * seconds)} ms"


def megabytes(size: float) -> str:
    return f"{number(size / 1e6)} MB"


def times(ratio: float) -> str:
    return f"{number(ratio)}×"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def write_into(page: Path, section: str, text: str) -> None:
    """Replace what lies between `<!-- section -->` and `<!-- /section -->`."""
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    between = re.compile(f"{start}.*?{end}", re.DOTALL)
    page.write_text(between.sub(lambda _: f"{start}\n{text}\n{end}", page.read_text()))
