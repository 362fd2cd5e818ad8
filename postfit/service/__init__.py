"""The processes that the `serve`, `api`, `worker` and `migrate` commands run."""

import os

# Read once, as NumPy loads. Idle BLAS threads would spin on the cores that jobs need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
