"""Bounds on requests and jobs."""

from pydantic import Field

from postfit_core.machine import machine_memory
from postfit_core.problems import TooLarge
from postfit_engine.limits import Limits

MEGABYTE = 2**20
# Of a job's resident memory, this much is Postfit's own code, which all jobs share.
PROCESS_BYTES = 300 * MEGABYTE
# A job that needs no more than this never waits for memory.
SMALL_JOB_BYTES = 100 * MEGABYTE
# The rest is for the API, small jobs, the database and the system.
_JOBS_SHARE_OF_MEMORY = 0.6
_UPLOADS_SHARE_OF_MEMORY = 0.25


def _default_memory_bytes() -> int:
    return max(int(_JOBS_SHARE_OF_MEMORY * machine_memory().bytes), PROCESS_BYTES + SMALL_JOB_BYTES)


class ServiceLimits(Limits):
    """The engine's limits on a model, and the service's own on requests and jobs."""

    body_bytes: int = Field(1024 * MEGABYTE, gt=0, description="Bytes in a request's body.")
    json_depth: int = Field(32, gt=1, le=200, description="Nested objects and lists in a JSON body.")
    json_values: int = Field(10_000_000, gt=0, description="Values in a JSON body outside `data`.")
    dataset_columns: int = Field(20_000, gt=0, description="Columns of a dataset.")
    dataset_cells: int = Field(200_000_000, gt=0, description="Rows × columns of a dataset.")
    upload_memory_bytes: int = Field(
        default_factory=lambda: int(_UPLOADS_SHARE_OF_MEMORY * machine_memory().bytes),
        gt=0,
        description="Memory of all the uploads and JSON bodies that one API process is reading.",
    )
    prediction_rows: int = Field(5_000_000, gt=0, description="Rows in one prediction.")
    queued_jobs: int = Field(10_000, gt=0, description="Jobs that one owner may have waiting.")
    wait_seconds: float = Field(300, gt=0, description="The longest that `Prefer: wait` holds an answer.")
    job_seconds: float = Field(3600, gt=0, description="Running time of one job.")
    memory_bytes: int = Field(
        default_factory=_default_memory_bytes, gt=0, description="Memory of a machine's jobs together."
    )
    job_memory_bytes: int | None = Field(
        None, gt=0, description="Memory of the process that runs a job; by default `memory_bytes`."
    )

    @property
    def most_job_memory_bytes(self) -> int:
        return self.job_memory_bytes or self.memory_bytes


def limit_named(name: str) -> str:
    """The end of a refusal, which tells the operator what to raise."""
    return f"The limit is set by POSTFIT_LIMITS__{name.upper()}."


def check_size(rows: int, columns: int, limits: ServiceLimits) -> None:
    if columns > limits.dataset_columns:
        raise TooLarge(
            f"The data has {columns:,} columns, and at most {limits.dataset_columns:,} are allowed. "
            + limit_named("dataset_columns")
        )
    if rows * columns > limits.dataset_cells:
        raise TooLarge(
            f"The data has {rows:,} rows × {columns:,} columns, and at most {limits.dataset_cells:,} "
            f"cells are allowed. {limit_named('dataset_cells')}"
        )
