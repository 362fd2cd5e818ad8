"""`postfit backup` and `postfit restore`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from postfit.service.refusal import refuse
from postfit.service.start import explaining_database_faults, load_settings
from postfit_core.backups import BackupError, back_up, restore


def run_backup(file: Path) -> None:
    with _explaining_faults():
        back_up(load_settings(), file)


def run_restore(file: Path, replace: bool) -> None:
    with _explaining_faults():
        restore(load_settings(), file, replace=replace)


@contextmanager
def _explaining_faults() -> Iterator[None]:
    # As an exception, which removes the half-written file.
    signal.signal(signal.SIGTERM, lambda *_: refuse("stopped before the end, so nothing has changed"))
    with explaining_database_faults():
        try:
            yield
        except BackupError as error:
            refuse(str(error))
        except OSError as error:
            refuse(f"{error.filename or 'the file'} cannot be used: {error.strerror}")
