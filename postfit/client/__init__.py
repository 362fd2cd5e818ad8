"""A typed client for a Postfit service."""

from postfit.client.client import Client
from postfit.client.errors import ConvergenceWarning, JobFailed, PostfitError, Unreachable
from postfit.client.fits import Fit, PendingFit
from postfit.client.results import Dataset

__all__ = [
    "Client",
    "ConvergenceWarning",
    "Dataset",
    "Fit",
    "JobFailed",
    "PendingFit",
    "PostfitError",
    "Unreachable",
]
