"""Stored datasets: list, get and delete. `uploads` makes them from files."""

from typing import Annotated

from fastapi import APIRouter, Path

from postfit_api import openapi
from postfit_api.context import Caller, Cursor, PageSize
from postfit_api.responses import DatasetPage
from postfit_core import datasets
from postfit_core.datasets import Dataset

router = APIRouter(tags=["Datasets"])
DatasetId = Annotated[str, Path(description="The dataset's `id`.")]


@router.get("/datasets")
def list_datasets(call: Caller, limit: PageSize = 50, cursor: Cursor = None) -> DatasetPage:
    """Your datasets, newest first, with those that came inline with a job."""
    page, next_cursor = datasets.list_datasets(call.db, call.owner, limit, cursor)
    return DatasetPage(datasets=page, next_cursor=next_cursor)


@router.get("/datasets/{dataset_id}")
def get_dataset(dataset_id: DatasetId, call: Caller) -> Dataset:
    """Its size, and each column's type and count of missing values."""
    return datasets.get_dataset(call.db, call.owner, dataset_id)


@router.delete("/datasets/{dataset_id}", status_code=204, responses=openapi.CONFLICT)
def delete_dataset(dataset_id: DatasetId, call: Caller) -> None:
    """Delete a dataset. This is refused while a fit, or an unfinished analysis, uses it."""
    datasets.delete_dataset(call.db, call.owner, dataset_id)
