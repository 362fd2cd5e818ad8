"""What every reader needs while it reads one file."""

from dataclasses import dataclass, field

from postfit_api.uploads.memory import Reservation
from postfit_api.uploads.options import ReadOptions
from postfit_core.limits import ServiceLimits, limit_named
from postfit_core.problems import TooLarge
from postfit_engine.arrays import Bools
from postfit_engine.formula.wording import quoted
from postfit_engine.results.base import Notice

_MOST_NOTICES = 50


@dataclass
class Upload:
    options: ReadOptions
    limits: ServiceLimits
    memory: Reservation
    notices: list[Notice] = field(default_factory=list)
    empty_rows: Bools | None = None  # for each row of the file, whether it was left out as empty
    is_json: bool = False

    def note(self, code: str, detail: str) -> None:
        """Tell the caller of something left out, or read in a way that they might not expect."""
        if len(self.notices) < _MOST_NOTICES:
            self.notices.append(Notice(code=code, detail=detail))

    def note_durations(self, name: str) -> None:
        self.note("durations", f"Column {quoted(name)} holds durations, which were read as days.")

    def check_unpacked(self, size: int) -> None:
        if size > self.limits.body_bytes:
            raise TooLarge(
                f"Unpacked, the file is larger than {self.limits.body_bytes:,} bytes. "
                f"{limit_named('body_bytes')}"
            )
