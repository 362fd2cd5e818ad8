"""The words that describe a job."""

from enum import StrEnum


class Kind(StrEnum):
    FIT = "fit"
    PREDICTION = "prediction"
    CONTRAST = "contrast"
    CHECK = "check"
    CROSS_VALIDATION = "cross-validation"
    COMPARISON = "comparison"


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Lane(StrEnum):
    """Each lane has its own processes, so that long jobs cannot hold up short ones."""

    QUICK = "quick"
    MAIN = "main"


FITS = frozenset({Kind.FIT})
ANALYSES = frozenset(Kind) - FITS
UNFINISHED = (Status.QUEUED, Status.RUNNING)
