"""What the commands other than `fit` run."""

import os

# Read once, as NumPy loads. Idle BLAS threads would spin on the cores that jobs need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")  # Accelerate, on macOS

# These belong to another application, and Celery would put them before Postfit's own configuration.
for _name in list(os.environ):
    if _name.startswith("CELERY_") or _name in ("DJANGO_SETTINGS_MODULE", "FORKED_BY_MULTIPROCESSING"):
        del os.environ[_name]
